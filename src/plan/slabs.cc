#include "plan/slabs.h"

namespace tensorferry {
namespace {

// A shard of a tensor's last axis can be a few elements wide. A request for one layer would then
// fetch a whole cache line from memory for each of its rows.
std::optional<size_t> axis_to_hold_by(const ChunkTable& table, const Box& request) {
  constexpr int64_t kCacheLineBytes = 64;
  const Shape& cell = table.grid.cell();
  int64_t run = table.element_size;
  for (size_t axis = cell.size(); axis-- > 1 && run < 2 * kCacheLineBytes; run *= cell[axis]) {
    if (request.size[axis] == 1 && cell[axis] > 1) return axis;
  }
  return std::nullopt;
}

}  // namespace

Slabs::Slabs(const Demand& demand, const std::vector<size_t>& requests, std::byte* memory)
    : table_(demand.table),
      is_needed_(demand.chunks_reached_by(requests)),
      memory_(memory),
      layer_axis_(axis_to_hold_by(table_, demand.requests[requests.front()])),
      spare_bytes_(demand.bytes_of(requests.front())) {}

void Slabs::move_to(ChunkParts held, bool is_last) {
  held_ = std::move(held);
  is_last_ = is_last;
  Shape layer = held_.part.size;
  if (layer_axis_) layer[*layer_axis_] = 1;
  within_ = c_strides(layer);
  if (layer_axis_) within_[*layer_axis_] = element_count(layer);
  between_ = c_strides(held_.chunks.size);
  for (int64_t& stride : between_) stride *= held_.part.count();
  readers_.resize(held_.chunks.count());
  batches_.clear();
  if (!is_remote_ || held_.part.size != table_.grid.cell()) return;
  std::vector<int64_t> needed;
  for (int64_t index = 0; index < held_.chunks.count(); ++index) {
    if (is_needed_[chunk_at(index)]) needed.push_back(chunk_at(index));
  }
  batches_ = batches_of(table_, std::move(needed));
}

int64_t Slabs::steps() const {
  return batches_.empty() ? held_.chunks.count() : std::ssize(batches_);
}

int64_t Slabs::decode(int64_t step, Buffer& spare) {
  if (batches_.empty()) {
    decode_slab(step, spare);
  } else {
    read_batch(table_, batches_[step], [&](int64_t chunk) {
      decode_slab(
          offset_in(held_.chunks, c_strides(held_.chunks.size), table_.grid.position(chunk)),
          spare);
    });
  }
  const int64_t chunks = held_.chunks.count();
  return (chunks * (step + 1) / steps() - chunks * step / steps()) * slab_bytes();
}

int64_t Slabs::chunk_at(int64_t index) const {
  const Grid positions(held_.chunks.size, Shape(held_.chunks.rank(), 1));
  return table_.grid.number(positions.box(index).shifted(held_.chunks.start).start);
}

void Slabs::decode_slab(int64_t index, Buffer& spare) {
  std::unique_ptr<ChunkReader>& reader = readers_[index];
  if (!reader) {
    const int64_t chunk = chunk_at(index);
    if (!is_needed_[chunk]) return;
    reader = std::make_unique<ChunkReader>(table_, chunk);
  }
  const int64_t first = first_element(held_.part, table_.grid.cell());
  reader->skip(first * table_.element_size - reader->position());
  std::byte* slab = memory_ + index * slab_bytes();
  layer_axis_ ? read_by_layer(*reader, slab, spare) : reader->read(slab, slab_bytes());
  if (!is_last_) return;
  reader->finish();
  reader.reset();
}

// Each run is put in order while it is still in the cache.
void Slabs::read_by_layer(ChunkReader& reader, std::byte* slab, Buffer& spare) const {
  const int64_t element_size = table_.element_size;
  const Grid runs(held_.part.size, contiguous_slab(held_.part.size, spare_bytes_ / element_size));
  std::byte* data = spare.reserve(element_count(runs.cell()) * element_size);
  for (int64_t number = 0; number < runs.size(); ++number) {
    const Box run = runs.box(number);
    reader.read(data, run.count() * element_size);
    const int64_t first = offset_in(Box::whole(held_.part.size), within_, run.start);
    strided_copy(run.size, data, c_strides(run.size), slab + first * element_size, within_,
                 element_size);
  }
}

const std::byte* Slabs::data_of(const ChunkParts& parts) const {
  const int64_t first = offset_in(held_.chunks, between_, parts.chunks.start) +
                        offset_in(held_.part, within_, parts.part.start);
  return memory_ + first * table_.element_size;
}

std::optional<View> Slabs::view_of(const Box& box) const {
  const Shape& cell = table_.grid.cell();
  ChunkParts first{chunks_touching(cell, box), box};
  for (size_t axis = 0; axis < cell.size(); ++axis) {
    if (first.chunks.size[axis] > 1 && between_[axis] != cell[axis] * within_[axis])
      return std::nullopt;
    first.part.start[axis] %= cell[axis];
  }
  return View{data_of(first), box, within_};
}

}  // namespace tensorferry
