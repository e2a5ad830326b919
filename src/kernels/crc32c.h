#pragma once

#include <cstddef>
#include <cstdint>

namespace tensorferry {

constexpr int64_t kCrcBytes = 4;

// CRC-32C. Pass the result for the earlier bytes as `before` to continue it.
uint32_t crc32c(const void* data, int64_t bytes, uint32_t before = 0);

}  // namespace tensorferry
