#include "plan/selection.h"

#include <map>
#include <numeric>

#include "plan/computation.h"
#include "plan/groups.h"

namespace tensorferry {
namespace {

Placement placement_of_part(Placement placement, const Shape& block, const Box& part) {
  const Shape ones(placement.axes.size(), 1);
  const Shape pitches = placement.block_strides(block, ones);
  const Shape packed = placement.block_strides(part.size, ones);
  placement.origin = placement.bounds(block, part).start;
  for (size_t axis = 0; axis < part.rank(); ++axis) {
    if (part.size[axis] > 1 && pitches[axis] != packed[axis]) placement.pitches = pitches;
  }
  return placement;
}

size_t first_result(const Plan& plan, size_t output) {
  while (count_results(plan, output) == 0) --output;
  return output;
}

}  // namespace

std::vector<Move> moves_within(const std::vector<Move>& moves, const Box& region) {
  std::vector<Move> within;
  for (const Move& move : moves) {
    if (!move.to.reaches(move.block, region)) continue;
    for (const Box& part : move.to.parts_in(move.block, region)) {
      Move& cut = within.emplace_back(Move{move.source, part.size, {}, {}, move.arithmetic});
      cut.from = placement_of_part(move.from, move.block, part);
      cut.to = placement_of_part(move.to, move.block, part);
      for (size_t axis = 0; axis < region.rank(); ++axis) cut.to.origin[axis] -= region.start[axis];
    }
  }
  if (within.empty() && !moves.empty()) std::ranges::fill(within.emplace_back(moves[0]).block, 0);
  return within;
}

std::vector<size_t> with_all_results(const Plan& plan, const std::vector<size_t>& outputs) {
  std::vector<size_t> all;
  std::vector<bool> is_taken(plan.outputs.size());
  for (const size_t output : outputs) {
    if (is_taken.at(output)) continue;
    const size_t first = first_result(plan, output);
    for (size_t result = first; result < first + count_results(plan, first); ++result) {
      is_taken[result] = true;
      all.push_back(result);
    }
  }
  return all;
}

Plan select_outputs(const Plan& plan, const std::vector<size_t>& outputs) {
  Plan selected{plan.sources, {}, {}, plan.earlier_sources};
  for (const size_t output : outputs) {
    selected.outputs.push_back(plan.outputs[output]);
    selected.moves.push_back(plan.moves[output]);
  }
  return selected;
}

Plan without_unused_sources(Plan plan) {
  const std::vector<Tensor> sources = std::exchange(plan.sources, {});
  const auto earlier = std::exchange(plan.earlier_sources, {});
  plan.earlier_sources.resize(earlier.size());
  std::map<size_t, size_t> numbers;
  for (std::vector<Move>& moves : plan.moves) {
    for (Move& move : moves) {
      const auto [entry, is_new] = numbers.try_emplace(move.source, numbers.size());
      if (is_new) {
        plan.sources.push_back(sources[move.source]);
        for (size_t step = 0; step < earlier.size(); ++step)
          plan.earlier_sources[step].push_back(earlier[step][move.source]);
      }
      move.source = entry->second;
    }
  }
  return plan;
}

Excerpt excerpt_of(const Plan& plan, size_t output, const Box& region) {
  const std::vector<size_t> results = with_all_results(plan, {output});
  Excerpt excerpt{without_unused_sources(select_outputs(plan, results)), output - results[0]};
  const OutputTensor& first = plan.outputs[results[0]];
  const std::vector<Shape> cells = first.computation
                                       ? first.computation->cells()
                                       : std::vector<Shape>(1, Shape(region.rank(), 1));
  Box input = region;
  for (size_t axis = 0; axis < region.rank(); ++axis) {
    int64_t step = 1;
    for (const Shape& cell : cells) step = std::lcm(step, cell[axis]);
    const int64_t own = cells[excerpt.output][axis];
    input.start[axis] = region.start[axis] * own / step * step;
    input.size[axis] = std::min(ceil_div(region.end(axis) * own, step) * step, first.shape[axis]) -
                       input.start[axis];
    for (size_t result = 0; result < cells.size(); ++result)
      excerpt.plan.outputs[result].shape[axis] = ceil_div(input.size[axis], cells[result][axis]);
    excerpt.region.start.push_back(input.start[axis] / own);
  }
  excerpt.region.size = excerpt.plan.outputs[excerpt.output].shape;
  excerpt.plan.moves[0] = moves_within(excerpt.plan.moves[0], input);
  return excerpt;
}

std::vector<std::vector<size_t>> outputs_by_source(const Plan& plan) {
  Groups linked(plan.sources.size());
  for (const std::vector<Move>& moves : plan.moves) {
    for (const Move& move : moves) linked.link(move.source, moves[0].source);
  }
  std::vector<std::vector<size_t>> groups;
  std::map<size_t, size_t> numbers;
  for (size_t output = 0; output < plan.outputs.size(); ++output) {
    const size_t leader = linked.leader(plan.moves[first_result(plan, output)][0].source);
    const auto [entry, is_new] = numbers.try_emplace(leader, groups.size());
    if (is_new) groups.emplace_back();
    groups[entry->second].push_back(output);
  }
  return groups;
}

}  // namespace tensorferry
