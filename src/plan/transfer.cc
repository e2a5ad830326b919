#include "plan/transfer.h"

#include <algorithm>
#include <cstring>

#include "kernels/quantize.h"
#include "kernels/sums.h"
#include "plan/computation.h"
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

int64_t count_all_tiles(const Plan& plan) {
  int64_t count = 0;
  for (const OutputTensor& output : plan.outputs) count += Grid(output.shape, output.tile).size();
  return count;
}

bool lie_alike(const Shape& size, const Shape& strides, const Shape& others) {
  for (size_t axis = 0; axis < size.size(); ++axis) {
    if (size[axis] > 1 && strides[axis] != others[axis]) return false;
  }
  return true;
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
  const int64_t tasks = count_all_tiles(plan_);
  workload_.tasks.reserve(tasks);
  task_moves_.reserve(tasks);
  first_moves_.reserve(tasks + 1);
  first_tasks_.reserve(plan_.outputs.size() + 1);
  first_tiles_.reserve(plan_.outputs.size() + 1);

  for (size_t index = 0; index < plan_.outputs.size(); ++index) {
    const OutputTensor& output = plan_.outputs[index];
    const Grid tiles(output.shape, output.tile);
    const int64_t count = count_results(plan_, index) == 0 ? 0 : tiles.size();
    first_tasks_.push_back(first_tasks_.back() + count);
    first_tiles_.push_back(first_tiles_.back() + tiles.size());
    const int64_t input_size = output.computation ? size_of(moved_dtype(plan_, index)) : 0;
    const auto near = moves_by_tile(plan_.moves[index], tiles);
    auto next = near.begin();
    for (int64_t number = 0; number < count; ++number) {
      const Box box = tiles.box(number);
      Task& task = workload_.tasks.emplace_back(Task{.input_bytes = box.count() * input_size});
      task.bytes = box.count() * size_of(output.dtype);
      for (size_t later = 1; later < count_results(plan_, index); ++later) {
        const OutputTensor& result = plan_.outputs[index + later];
        task.bytes += Grid(result.shape, result.tile).box(number).count() * size_of(result.dtype);
      }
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
  const size_t number = task - first_tasks_[index];
  return {first_tiles_[index] + number, index,
          Grid(output.shape, output.tile).box(static_cast<int64_t>(number))};
}

std::vector<Transfer::Result> Transfer::results_of(size_t task) const {
  std::vector<Result> results = {{tile(task)}};
  const size_t first = results[0].tile.output;
  const size_t number = task - first_tasks_[first];
  for (size_t index = first + 1; index < first + count_results(plan_, first); ++index) {
    const Grid tiles(plan_.outputs[index].shape, plan_.outputs[index].tile);
    results.push_back(
        {{first_tiles_[index] + number, index, tiles.box(static_cast<int64_t>(number))}});
  }
  return results;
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

View Transfer::read_block(TaskContext& context, size_t& read, const Move& move, size_t output,
                          DType to) {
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
  if (from == to && move.arithmetic.is_none()) return view;
  std::byte* data = context.workspace.spare.reserve(view.box.count() * size_of(to));
  if (cast_into(view, from, data, to, move.arithmetic) > 0) overflowed_[output] = true;
  return View::packed(data, view.box);
}

const std::byte* Transfer::assemble(TaskContext& context, const Tile& target, DType dtype,
                                    std::byte* place) {
  const std::vector<Share> shares = shares_of(context.task, target.box);
  const int64_t element_size = size_of(dtype);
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
    const View view = read_block(context, read, move, target.output, dtype);
    const Shape from_strides = move.from.block_strides(move.block, view.strides);
    const Shape to_strides = move.to.block_strides(move.block, target_strides);
    for (const Box& part : share.parts) {
      const Shape from = move.from.bounds(move.block, part).start;
      const Shape to = move.to.bounds(move.block, part).start;
      const std::byte* source = view.data + offset_in(view.box, view.strides, from) * element_size;
      if (place == nullptr && part.count() == target.box.count() &&
          lie_alike(part.size, from_strides, to_strides))
        return source;
      strided_copy(part.size, source, from_strides,
                   data + offset_in(target.box, target_strides, to) * element_size, to_strides,
                   element_size);
    }
  }
  return data;
}

void Transfer::compute(TaskContext& context, std::span<Result> results) {
  const Tile& first = results[0].tile;
  const OutputTensor& output = plan_.outputs[first.output];
  if (!output.computation) {
    std::byte*& data = results[0].data;
    if (data == nullptr)
      data = context.workspace.output.reserve(workload_.tasks[context.task].bytes);
    assemble(context, first, output.dtype, data);
    if (output.must_be_finite && !are_finite(data, output.dtype, first.box.count()))
      refuse_non_finite(context.task);
    return;
  }
  constexpr int64_t kAlignment = 64;
  std::byte* unused = context.workspace.results.reserve(workload_.tasks[context.task].bytes +
                                                        std::ssize(results) * kAlignment);
  std::vector<Computation::Result> places;
  for (Result& result : results) {
    const DType dtype = plan_.outputs[result.tile.output].dtype;
    const int64_t room =
        ceil_div(result.tile.box.count() * size_of(dtype), kAlignment) * kAlignment;
    if (result.data == nullptr) result.data = std::exchange(unused, unused + room);
    places.push_back({dtype, result.data});
  }
  const DType dtype = moved_dtype(plan_, first.output);
  if (!output.computation->run(assemble(context, first, dtype, nullptr), dtype, first.box.size,
                               places))
    refuse_non_finite(context.task);
}

const std::byte* Transfer::compute(TaskContext& context) {
  Result only{tile(context.task)};
  compute(context, {&only, 1});
  return only.data;
}

void Transfer::refuse_non_finite(size_t task) const {
  const OutputTensor& output = plan_.outputs[tile(task).output];
  Strings sources;
  for (size_t move = first_moves_[task]; move < first_moves_[task + 1]; ++move) {
    const std::string& name = plan_.sources[task_moves_[move]->source].name;
    if (name != output.name && !is_one_of(name, sources)) sources.push_back(name);
  }
  const char* origin = sources.size() > 1 ? ", from one of " : ", from ";
  throw NonFiniteError(fmt::format(
      "{} has NaN or infinity{}, so nothing is written. `tensorferry validate --checks values` "
      "shows where in the source; use an earlier step, or download it again.",
      output.name, sources.empty() ? "" : origin + list_some(sources)));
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
