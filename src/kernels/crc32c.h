#pragma once

#include <cstddef>
#include <cstdint>

namespace tensorferry {

constexpr int64_t kCrcBytes = 4;

// CRC-32C. Pass the result for the earlier bytes as `before` to continue it.
uint32_t crc32c(const void* data, int64_t bytes, uint32_t before = 0);

// What a CRC adds, by exclusive or, to that of a longer text in which `bytes` more follow it.
uint32_t crc32c_shift(uint32_t crc, int64_t bytes);

}  // namespace tensorferry
