#pragma once

#include <vector>

#include "formats/tensor.h"

namespace tensorferry {

// A tensor and all that will be asked of it. Boxes are in stored axes.
struct Demand {
  ChunkTable table;
  std::vector<Box> requests;
  bool checks_digest = false;

  int64_t decoded_bytes() const { return table.grid.size() * table.chunk_bytes(); }
  int64_t bytes_of(size_t request) const { return requests[request].count() * table.element_size; }
  // Where a request starts in the tensor's C order.
  int64_t first_byte(size_t request) const;
  int64_t largest_request() const;
  int64_t requested_bytes() const;
  // For each chunk, whether any of these requests reaches it.
  std::vector<bool> chunks_reached_by(const std::vector<size_t>& some) const;
  // Whether each chunk is whole rows, so that chunks in a row are the tensor in C order.
  bool is_banded() const;
  // Whether each request is one run, and each element is in one request.
  bool is_partitioned_in_runs() const;
  // Whether ranges would have to be no shorter than `shortest_run` bytes.
  bool suits_direct(int64_t shortest_run) const;
  bool suits_stream() const;
  // Whether a stream starts afresh at this request, on any thread. It decodes again the little of
  // its chunk that lies before it.
  bool starts_stream(size_t request) const;
};

}  // namespace tensorferry
