#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/buffer.h"
#include "formats/chunk_batches.h"
#include "formats/chunk_reader.h"
#include "kernels/strided_copy.h"
#include "plan/chunk_parts.h"
#include "plan/demand.h"

namespace tensorferry {

// Holds a slab of each of some chunks, decoded, one after another. A slab is one run of its chunk.
// Each chunk's decoder stays open from one slab to the next.
class Slabs {
 public:
  // Chunks that `requests` do not reach are passed over. `memory` must hold the largest set of
  // slabs.
  Slabs(const Demand& demand, const std::vector<size_t>& requests, std::byte* memory);

  // The slabs of the same chunks must come in rising order, and the last must be marked.
  void move_to(ChunkParts held, bool is_last);
  const ChunkParts& held() const { return held_; }
  int64_t steps() const;
  // To be done for each step, on any threads, before anything below. Returns its share of the
  // bytes.
  int64_t decode(int64_t step, Buffer& spare);

  // Where some of the held parts start, and the strides of their block there.
  const std::byte* data_of(const ChunkParts& parts) const;
  Shape strides() const { return interleave(between_, within_); }
  // A box that is held, as it lies. Nothing if no strides describe it.
  std::optional<View> view_of(const Box& box) const;

 private:
  int64_t slab_bytes() const { return held_.part.count() * table_.element_size; }
  int64_t chunk_at(int64_t index) const;
  void decode_slab(int64_t index, Buffer& spare);
  void read_by_layer(ChunkReader& reader, std::byte* slab, Buffer& spare) const;

  const ChunkTable& table_;
  bool is_remote_ = table_.is_remote();
  std::vector<bool> is_needed_;
  std::byte* memory_;
  std::optional<size_t> layer_axis_;  // Which slabs are held by, if not as they are stored.
  int64_t spare_bytes_;
  ChunkParts held_;
  bool is_last_ = false;
  Shape between_;
  Shape within_;
  std::vector<std::unique_ptr<ChunkReader>> readers_;
  std::vector<ChunkBatch> batches_;  // Of whole chunks in a bucket, which share requests.
};

}  // namespace tensorferry
