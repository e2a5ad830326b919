#include "plan/spill_feed.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "base/threads.h"

namespace tensorferry {
namespace {

std::vector<size_t> requests_of(const std::vector<Region>& regions) {
  std::vector<size_t> requests;
  requests.reserve(regions.size());
  for (const Region& region : regions) requests.push_back(region.request);
  return requests;
}

// The kernel lets one thread write to a file at a time, so neighbours should have different files.
std::vector<size_t> in_turns_by_file(const std::vector<Region>& regions) {
  std::map<const File*, size_t> seen;
  std::vector<size_t> turn;
  turn.reserve(regions.size());
  for (const Region& region : regions) turn.push_back(seen[region.file]++);
  std::vector<size_t> order(regions.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t region) { return turn[region]; });
  return order;
}

// Whether these parts, one after another, are the box as it is.
bool is_in_c_order(const std::vector<ChunkParts>& all, const Shape& cell, const Box& box) {
  const Shape strides = c_strides(box.size);
  int64_t end = 0;
  for (const ChunkParts& parts : all) {
    const Box bounds = parts.bounds(cell);
    if (bounds.count() != parts.count() || !is_one_run(bounds, box.size) ||
        offset_in(box, strides, bounds.start) != end)
      return false;
    end += parts.count();
  }
  return true;
}

}  // namespace

int64_t open_decoders(const ChunkTable& table, int64_t block_bytes, int workers) {
  if (table.chunk_bytes() <= block_bytes / workers) return 0;
  const int64_t affordable = decoder_share_of(block_bytes) / reader_bytes(table);
  return std::clamp<int64_t>(affordable, 1, std::min<int64_t>(workers, table.grid.size()));
}

SpillFeed::SpillFeed(const Demand& demand, std::vector<Region> regions, const Box& chunks,
                     std::byte* block, int64_t block_bytes, int workers)
    : Feed(demand),
      regions_(std::move(regions)),
      filled_(regions_.size()),
      turns_(in_turns_by_file(regions_)),
      chunks_(chunks),
      decoded_(demand, requests_of(regions_), block) {
  const int64_t together =
      std::max(open_decoders(table(), block_bytes, workers), block_bytes / table().chunk_bytes());
  groups_ = Grid(chunks.size, contiguous_slab(chunks.size, together));
  const int64_t slab = block_bytes / element_count(groups_.cell()) / table().element_size;
  slabs_ = Grid(table().grid.cell(), contiguous_slab(table().grid.cell(), slab));
}

ChunkParts SpillFeed::block(int64_t group, int64_t slab) const {
  return {groups_.box(group).shifted(chunks_.start), slabs_.box(slab)};
}

std::optional<Phase> SpillFeed::next_phase() {
  const int64_t number = phases_ / 2;
  if (number == groups_.size() * slabs_.size()) return std::nullopt;
  if (phases_++ % 2 == 1) return dealing();
  const int64_t slab = number % slabs_.size();
  decoded_.move_to(block(number / slabs_.size(), slab), slab + 1 == slabs_.size());
  return decoding_of(decoded_);
}

Phase SpillFeed::dealing() {
  const Box bounds = decoded_.held().bounds(table().grid.cell());
  touched_.clear();
  for (const size_t region : turns_) {
    if (overlaps(demand().requests[regions_[region].request], bounds)) touched_.push_back(region);
  }
  return {std::ssize(touched_), [this](int64_t step, Workspace& workspace) {
            deal(touched_[step], workspace.spare);
            return 0;
          }};
}

void SpillFeed::deal(size_t region, Buffer& spare) {
  const auto& [request, file, offset, memory] = regions_[region];
  std::byte* packed =
      file != nullptr ? spare.reserve(demand().bytes_of(request)) : memory + filled_[region];
  int64_t bytes = 0;
  for (const ChunkParts& parts :
       parts_within(decoded_.held(), table().grid.cell(), demand().requests[request])) {
    const Shape size = parts.block();
    strided_copy(size, decoded_.data_of(parts), decoded_.strides(), packed + bytes, c_strides(size),
                 table().element_size);
    bytes += parts.count() * table().element_size;
  }
  if (file != nullptr) file->write(offset + filled_[region], packed, bytes);
  filled_[region] += bytes;
}

std::vector<int64_t> SpillFeed::slabs_touching(const Box& box) const {
  const Shape& cell = table().grid.cell();
  Box part = Box::whole(cell);
  for (size_t axis = 0; axis < cell.size(); ++axis) {
    if (box.start[axis] % cell[axis] + box.size[axis] > cell[axis]) continue;
    part.start[axis] = box.start[axis] % cell[axis];
    part.size[axis] = box.size[axis];
  }
  return slabs_.cells_touching(part);
}

std::vector<ChunkParts> SpillFeed::parts_as_dealt(const Box& box) const {
  const Shape& cell = table().grid.cell();
  Box touched = chunks_touching(cell, box);
  for (size_t axis = 0; axis < cell.size(); ++axis) touched.start[axis] -= chunks_.start[axis];
  const std::vector<int64_t> slabs = slabs_touching(box);
  std::vector<ChunkParts> all;
  for (const int64_t group : groups_.cells_touching(touched)) {
    for (const int64_t slab : slabs) {
      for (ChunkParts& parts : parts_within(block(group, slab), cell, box))
        all.push_back(std::move(parts));
    }
  }
  return all;
}

View SpillFeed::read_stored(size_t request, Workspace& workspace) {
  const Region& region = *std::ranges::lower_bound(regions_, request, {}, &Region::request);
  const Box& box = demand().requests[request];
  const Shape& cell = table().grid.cell();
  const int64_t bytes = demand().bytes_of(request);
  const std::vector<ChunkParts> dealt = parts_as_dealt(box);
  const bool is_ordered = is_in_c_order(dealt, cell, box);
  Buffer& memory = is_ordered ? workspace.input : workspace.spare;
  std::byte* packed = region.file != nullptr ? memory.reserve(bytes) : region.memory;
  if (region.file != nullptr) region.file->read(region.offset, packed, bytes);
  if (is_ordered) return View::packed(packed, box);

  std::byte* data = workspace.input.reserve(bytes);
  for (const ChunkParts& parts : dealt) {
    scatter(parts, cell, packed, c_strides(parts.block()), data, box, table().element_size);
    packed += parts.count() * table().element_size;
  }
  return View::packed(data, box);
}

}  // namespace tensorferry
