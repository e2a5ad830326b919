#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace tensorferry {

// Element j of source row i becomes element i of target row j. Rows lie at the given byte
// offsets, so a row order such as RoPE's costs nothing. Elements are 1, 2, 4 or 8 bytes.
void transpose(const std::byte* source, std::span<const int64_t> source_rows, std::byte* target,
               std::span<const int64_t> target_rows, int64_t element_size);

}  // namespace tensorferry
