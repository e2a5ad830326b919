#include "plan/transfer.h"

#include <algorithm>
#include <cstring>

#include "kernels/sums.h"
#include "plan/plan_limits.h"

namespace tensorferry {
namespace {

// Each tile's number with each move that may reach it, in the order of both. A stack of experts has
// too many moves to try them all on each tile.
std::vector<std::pair<int64_t, const Move*>> moves_by_tile(const std::vector<Move>& moves,
                                                           const Grid& tiles) {
  std::vector<std::pair<int64_t, const Move*>> near;
  const Box all = Box::whole(tiles.shape());
  for (const Move& move : moves) {
    if (element_count(move.block) == 0) continue;
    const Box bounds = move.to.bounds(move.block, Box::whole(move.block));
    for (const int64_t tile : tiles.cells_touching(intersect(bounds, all)))
      near.emplace_back(tile, &move);
  }
  if (!std::is_sorted(near.begin(), near.end())) std::sort(near.begin(), near.end());
  return near;
}

int64_t count_tiles(const Plan& plan) {
  int64_t count = 0;
  for (const OutputTensor& output : plan.outputs) count += Grid(output.shape, output.tile).size();
  return count;
}

Box source_box(const Move& move, const std::vector<Box>& parts) {
  Box box = move.from.bounds(move.block, parts.front());
  for (size_t i = 1; i < parts.size(); ++i)
    box = enclose(box, move.from.bounds(move.block, parts[i]));
  return box;
}

}  // namespace

Transfer::Transfer(Plan plan, Notes& notes, const std::vector<Region>& beside)
    : plan_(std::move(plan)), overflowed_(plan_.outputs.size()) {
  workload_.add_sources(plan_.sources, notes);
  require_plannable_size(plan_, workload_);
  for (const std::vector<Tensor>& step : plan_.earlier_sources) workload_.add_sources(step, notes);
  workload_.averaged_steps = std::ssize(plan_.earlier_sources) + 1;
  // Lists that grow would hold up to three times the memory on the way.
  const int64_t tasks = count_tiles(plan_);
  workload_.tasks.reserve(tasks);
  task_moves_.reserve(tasks);
  first_moves_.reserve(tasks + 1);
  first_tasks_.reserve(plan_.outputs.size());

  for (size_t index = 0; index < plan_.outputs.size(); ++index) {
    const OutputTensor& output = plan_.outputs[index];
    first_tasks_.push_back(workload_.tasks.size());
    const Grid tiles(output.shape, output.tile);
    const auto near = moves_by_tile(plan_.moves[index], tiles);
    auto next = near.begin();
    for (int64_t number = 0, count = tiles.size(); number < count; ++number) {
      const Box box = tiles.box(number);
      workload_.tasks.push_back({{}, box.count() * size_of(output.dtype)});
      for (; next != near.end() && next->first == number; ++next) {
        const Move* move = next->second;
        const std::vector<Box> parts = move->to.parts_in(move->block, box);
        if (parts.empty()) continue;
        task_moves_.push_back(move);
        const Box read = source_box(*move, parts);
        for (size_t step = 1; step < steps_of(*move); ++step)
          workload_.add_read(step * plan_.sources.size() + move->source, read);
        workload_.add_read(move->source, read);
      }
      first_moves_.push_back(task_moves_.size());
      if (beside.empty()) continue;
      workload_.add_read(beside[index].source, box.shifted(beside[index].origin));
    }
  }
  require_few_absent_reads(workload_);
}

Tile Transfer::tile(size_t task) const {
  const size_t index =
      std::upper_bound(first_tasks_.begin(), first_tasks_.end(), task) - first_tasks_.begin() - 1;
  const OutputTensor& output = plan_.outputs[index];
  return {task, index,
          Grid(output.shape, output.tile).box(static_cast<int64_t>(task - first_tasks_[index]))};
}

std::vector<Transfer::Share> Transfer::shares_of(size_t task, const Box& tile) const {
  std::vector<Share> shares;
  for (size_t i = first_moves_[task]; i < first_moves_[task + 1]; ++i) {
    const Move* move = task_moves_[i];
    shares.push_back({move, move->to.parts_in(move->block, tile)});
  }
  return shares;
}

size_t Transfer::steps_of(const Move& move) const {
  return is_float(plan_.sources[move.source].dtype) ? plan_.earlier_sources.size() + 1 : 1;
}

View Transfer::read_block(TaskContext& context, size_t& read, const Move& move, size_t output) {
  View view = context.read(read++);
  DType from = plan_.sources[move.source].dtype;
  if (const size_t steps = steps_of(move); steps > 1) {
    std::byte* sums = context.workspace.sums.reserve(view.box.count() * size_of(DType::kFloat32));
    cast_into(view, plan_.earlier_sources[0][move.source].dtype, sums, DType::kFloat32);
    for (size_t step = 1; step + 1 < steps; ++step)
      add_to_sums(context.read(read++), plan_.earlier_sources[step][move.source].dtype, sums);
    add_to_sums(context.read(read++), from, sums, static_cast<float>(steps));
    view = View::packed(sums, view.box);
    from = DType::kFloat32;
  }
  const DType to = plan_.outputs[output].dtype;
  if (from == to && move.arithmetic.is_none()) return view;
  std::byte* data = context.workspace.spare.reserve(view.box.count() * size_of(to));
  if (cast_into(view, from, data, to, move.arithmetic) > 0) overflowed_[output] = true;
  return View::packed(data, view.box);
}

const std::byte* Transfer::compute(TaskContext& context, std::byte* place) {
  const Tile target = tile(context.task);
  const std::vector<Share> shares = shares_of(context.task, target.box);
  const int64_t element_size = size_of(plan_.outputs[target.output].dtype);
  const int64_t bytes = target.box.count() * element_size;
  const Shape target_strides = c_strides(target.box.size);
  std::byte* data = place != nullptr ? place : context.workspace.output.reserve(bytes);

  int64_t covered = 0;
  for (const Share& share : shares) {
    for (const Box& part : share.parts) covered += part.count();
  }
  if (covered < target.box.count()) std::memset(data, 0, bytes);

  size_t read = 0;
  for (const Share& share : shares) {
    const Move& move = *share.move;
    const View view = read_block(context, read, move, target.output);
    const Shape from_strides = move.from.block_strides(move.block, view.strides);
    const Shape to_strides = move.to.block_strides(move.block, target_strides);
    for (const Box& part : share.parts) {
      const Shape from = move.from.bounds(move.block, part).start;
      const Shape to = move.to.bounds(move.block, part).start;
      strided_copy(part.size, view.data + offset_in(view.box, view.strides, from) * element_size,
                   from_strides, data + offset_in(target.box, target_strides, to) * element_size,
                   to_strides, element_size);
    }
  }
  return data;
}

Strings Transfer::overflowed() const {
  Strings names;
  for (size_t index = 0; index < overflowed_.size(); ++index) {
    if (overflowed_[index]) names.push_back(plan_.outputs[index].name);
  }
  return names;
}

void warn_of_overflow(const Strings& outputs, Notes& notes) {
  if (outputs.empty()) return;
  notes.warn(
      fmt::format("values of {} are too large for the new type and became infinite. Use bfloat16 "
                  "or float32 to keep them.",
                  list_some(outputs)));
}

}  // namespace tensorferry
