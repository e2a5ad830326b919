#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "formats/chunk_batches.h"
#include "formats/chunk_reader.h"
#include "kernels/strided_copy.h"
#include "plan/chunk_parts.h"

namespace tensorferry {

// Holds a slab of each of some chunks, decoded, one after another. A slab is one run of its chunk.
// Each chunk's decoder stays open from one slab to the next.
class Slabs {
 public:
  // Chunks that are not needed are passed over. `memory` must hold the largest set of slabs.
  Slabs(const ChunkTable& table, std::vector<bool> is_needed, std::byte* memory)
      : table_(table), is_needed_(std::move(is_needed)), memory_(memory) {}

  // The slabs of the same chunks must come in rising order, and the last must be marked.
  void move_to(ChunkParts held, bool is_last);
  const ChunkParts& held() const { return held_; }
  int64_t steps() const;
  // To be done for each step, on any threads, before anything below. Returns its share of the
  // bytes.
  int64_t decode(int64_t step);

  // Where some of the held parts start, and the strides of their block there.
  const std::byte* data_of(const ChunkParts& parts) const;
  Shape strides() const { return interleave(between_, within_); }
  // A box that is held, as it lies. Nothing if no strides describe it.
  std::optional<View> view_of(const Box& box) const;

 private:
  int64_t slab_bytes() const { return held_.part.count() * table_.element_size; }
  int64_t chunk_at(int64_t index) const;
  void decode_slab(int64_t index);

  const ChunkTable& table_;
  bool is_remote_ = table_.is_remote();
  std::vector<bool> is_needed_;
  std::byte* memory_;
  ChunkParts held_;
  bool is_last_ = false;
  Shape between_;
  Shape within_;
  std::vector<std::unique_ptr<ChunkReader>> readers_;
  std::vector<ChunkBatch> batches_;  // Of whole chunks in a bucket, which share requests.
};

}  // namespace tensorferry
