#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/tensor.h"

namespace tensorferry {

// What `.zarray` or `zarr.json` says about an array.
struct ZarrMetadata {
  // zarr3's sharding codec: each stored value holds several chunks and their index.
  struct Sharding {
    std::vector<size_t> order;  // The axis order that the index counts in.
    bool index_at_start = false;
    bool index_has_crc = false;
  };

  DType dtype = DType::kFloat32;
  Shape shape;
  Shape cell;   // What one key holds.
  Shape chunk;  // What is encoded as one; the same as `cell` without sharding.
  std::vector<size_t> order;
  Encoding encoding;
  std::optional<Sharding> sharding;
  std::array<std::byte, 16> fill{};
  bool keys_start_with_c = true;
  std::string key_separator = "/";

  std::string key(const Shape& position) const;
};

std::string zarr_metadata_key(bool zarr3);
ZarrMetadata parse_zarr_metadata(const std::string& text, bool zarr3, const std::string& origin);
// zarr3, with a CRC-32C on each chunk, or zstd with its checksum. A cell of several chunks is a
// shard, whose index comes last.
std::string format_zarr_metadata(const TensorInfo& tensor, const Shape& cell, const Shape& chunk,
                                 bool compressed);

}  // namespace tensorferry
