#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "storage/extent.h"

// Stages that decode stored bytes from front to back. `label` names the bytes in errors.
namespace tensorferry {

class ByteStream {
 public:
  virtual ~ByteStream() = default;
  // Fills `data`, and returns less than `bytes` only at the end. Checksums are verified by the time
  // the end is reported.
  virtual int64_t read(std::byte* data, int64_t bytes) = 0;
};

using StreamPtr = std::unique_ptr<ByteStream>;

StreamPtr stream_extent(const Extent& extent);
// `payload` bytes, then their CRC-32C.
StreamPtr stream_checked(StreamPtr input, int64_t payload, std::string label);
// `single_read` promises that one read takes everything, which saves the decoder a copy.
StreamPtr stream_zstd(StreamPtr input, bool single_read, std::string label);
// The memory of such a stream, for data that was compressed at this level.
int64_t zstd_stream_bytes(int level, int64_t decoded_bytes);
// gzip or zlib.
StreamPtr stream_deflate(StreamPtr input, std::string label);

}  // namespace tensorferry
