#include "plan/slabs.h"

namespace tensorferry {

void Slabs::move_to(ChunkParts held, bool is_last) {
  held_ = std::move(held);
  is_last_ = is_last;
  within_ = c_strides(held_.part.size);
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

int64_t Slabs::decode(int64_t step) {
  if (batches_.empty()) {
    decode_slab(step);
  } else {
    read_batch(table_, batches_[step], [&](int64_t chunk) {
      decode_slab(
          offset_in(held_.chunks, c_strides(held_.chunks.size), table_.grid.position(chunk)));
    });
  }
  const int64_t chunks = held_.chunks.count();
  return (chunks * (step + 1) / steps() - chunks * step / steps()) * slab_bytes();
}

int64_t Slabs::chunk_at(int64_t index) const {
  const Grid positions(held_.chunks.size, Shape(held_.chunks.rank(), 1));
  return table_.grid.number(positions.box(index).shifted(held_.chunks.start).start);
}

void Slabs::decode_slab(int64_t index) {
  std::unique_ptr<ChunkReader>& reader = readers_[index];
  if (!reader) {
    const int64_t chunk = chunk_at(index);
    if (!is_needed_[chunk]) return;
    reader = std::make_unique<ChunkReader>(table_, chunk);
  }
  const int64_t first = first_element(held_.part, table_.grid.cell());
  reader->skip(first * table_.element_size - reader->position());
  reader->read(memory_ + index * slab_bytes(), slab_bytes());
  if (!is_last_) return;
  reader->finish();
  reader.reset();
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
