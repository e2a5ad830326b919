#pragma once

#include <functional>
#include <vector>

#include "formats/tensor.h"

// Small chunks are read in the order in which they are stored, several to a request.
namespace tensorferry {

// Chunks that follow one another in one file. A large or an absent one is alone.
using ChunkBatch = std::vector<int64_t>;

std::vector<ChunkBatch> batches_of(const ChunkTable& table, std::vector<int64_t> chunks);

// Calls `read` on each chunk. In a bucket, they are first fetched together.
void read_batch(const ChunkTable& table, const ChunkBatch& batch,
                const std::function<void(int64_t)>& read);

}  // namespace tensorferry
