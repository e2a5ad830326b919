#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

// The elements in which a tensor differs from its base, bit for bit. For each block of 65,536
// elements, a delta has their count in 32 bits, and then each one's place in 16 bits and its bytes.
namespace tensorferry {

// Also makes `base` equal to `data`. There is no delta if it would be more than half as large as
// the data. An element has 1, 2, 4 or 8 bytes.
std::optional<std::vector<std::byte>> take_delta(std::span<const std::byte> data, std::byte* base,
                                                 int64_t element_size, int threads);

// Returns false, and stops where it is, if the delta is not one for so many elements.
bool apply_delta(std::span<const std::byte> delta, std::span<std::byte> base, int64_t element_size);

}  // namespace tensorferry
