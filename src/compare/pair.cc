#include "compare/pair.h"

#include "plan/transfer.h"

namespace tensorferry {

namespace {

// Where the subject is interleaved with another weight, the tile has gaps on both sides.
void visit_parts(const Pair& pair, const Placement& placement, const View& subject,
                 const View& reference, PairedRun run,
                 const std::function<void(const PairedRun&)>& visit) {
  const Placement dense{placement.axes, placement.origin};
  const Box whole = dense.bounds(pair.block, Box::whole(pair.block));
  std::vector<std::byte> ours;
  std::vector<std::byte> theirs;
  for (const Box& part : placement.parts_in(pair.block, reference.box)) {
    const Box packed = dense.bounds(pair.block, part);
    const Shape packed_strides = dense.block_strides(
        part.size, c_strides(dense.bounds(part.size, Box::whole(part.size)).size));
    const Shape start = placement.bounds(pair.block, part).start;
    const auto gather = [&](const View& view, const Tensor& tensor, std::vector<std::byte>& into) {
      const int64_t size = size_of(tensor.dtype);
      into.resize(part.count() * size);
      strided_copy(part.size, view.data + offset_in(reference.box, view.strides, start) * size,
                   placement.block_strides(pair.block, view.strides), into.data(), packed_strides,
                   size);
      return into.data();
    };
    run.subject = gather(subject, *pair.subject.tensor, ours);
    run.reference = gather(reference, *pair.reference.tensor, theirs);
    run.position = offset_in(whole, c_strides(whole.size), packed.start);
    run.count = part.count();
    visit(run);
  }
}

}  // namespace

Pair Pair::of_tensors(const Tensor& subject, const Tensor& reference) {
  const Placement whole = Placement::identity(subject.shape.size());
  return {subject.shape, {&subject, whole}, {&reference, whole}};
}

void stream_tiles(const std::vector<Pair>& pairs, Tiling tiling, const Resources& resources,
                  const std::function<void(const PairedTile&)>& visit) {
  if (pairs.empty()) return;
  Plan plan;
  std::vector<Transfer::Region> regions;
  std::map<const Tensor*, size_t> numbers;
  const auto number_of = [&](const Tensor* tensor) {
    const auto [entry, is_new] = numbers.emplace(tensor, numbers.size());
    if (is_new) plan.sources.push_back(*tensor);
    return entry->second;
  };
  for (const Pair& pair : pairs) {
    Placement packed = pair.subject.placement;
    packed.origin.assign(packed.origin.size(), 0);
    const Shape shape = packed.bounds(pair.block, Box::whole(pair.block)).size;
    plan.outputs.push_back({{"", pair.reference.tensor->dtype, shape}, {}});
    plan.moves.push_back(
        {{number_of(pair.reference.tensor), pair.block, pair.reference.placement, packed, {}}});
    regions.push_back({number_of(pair.subject.tensor), pair.subject.placement.origin});
  }
  choose_tiles(plan, tiling);

  Notes said_by_the_shapes_check;
  Transfer transfer(std::move(plan), said_by_the_shapes_check, regions);
  const Schedule schedule = make_schedule(transfer.workload(), resources);
  execute(transfer.workload(), schedule, {scratch_folder()}, resources.progress,
          [&](TaskContext& context) {
            const Tile tile = transfer.tile(context.task);
            const Pair& pair = pairs[tile.output];
            const Placement& placement = transfer.plan().moves[tile.output][0].to;
            // A tile that is all gap has no read of the reference, and nothing to compare.
            if (!placement.reaches(pair.block, tile.box)) return;
            const Box box = tile.box.shifted(pair.subject.placement.origin);
            const View reference = View::packed(transfer.compute(context), box);
            visit({tile.output, context.worker, context.read(1), reference});
          });
}

void stream_pairs(const std::vector<Pair>& pairs, Tiling tiling, const Resources& resources,
                  const std::function<void(const PairedRun&)>& visit) {
  stream_tiles(pairs, tiling, resources, [&](const PairedTile& tile) {
    const Pair& pair = pairs[tile.pair];
    const Placement& placement = pair.subject.placement;
    PairedRun run{tile.pair, tile.worker};
    if (!placement.pitches.empty())
      return visit_parts(pair, placement, tile.subject, tile.reference, run, visit);
    const Box whole = placement.bounds(pair.block, Box::whole(pair.block));
    run.position = offset_in(whole, c_strides(whole.size), tile.reference.box.start);
    run.reference = tile.reference.data;
    for_each_run(tile.subject, size_of(pair.subject.tensor->dtype),
                 [&](const std::byte* data, int64_t count) {
                   run.subject = data;
                   run.count = count;
                   visit(run);
                   run.position += count;
                   run.reference += count * size_of(pair.reference.tensor->dtype);
                 });
  });
}

}  // namespace tensorferry
