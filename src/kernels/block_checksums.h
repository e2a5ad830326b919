#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace tensorferry {

// The CRC-32C of each block of 64 KiB, in order, whatever the threads. Unless `copy` is null, each
// block is also copied there while it is in the cache.
std::vector<uint32_t> checksum_blocks(const std::byte* data, int64_t bytes, std::byte* copy,
                                      int threads);

}  // namespace tensorferry
