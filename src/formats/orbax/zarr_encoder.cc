#include "formats/orbax/zarr_encoder.h"

#include <zstd.h>

#include <cstring>
#include <memory>
#include <new>

#include "base/error.h"
#include "kernels/crc32c.h"

namespace tensorferry {
namespace {

// A chunk's place in its shard. The default stands for one that lies outside the array.
struct ShardEntry {
  uint64_t offset = UINT64_MAX;
  uint64_t length = UINT64_MAX;
};

int64_t compress(const std::byte* data, int64_t bytes, std::byte* out) {
  thread_local const std::unique_ptr<ZSTD_CCtx, size_t (*)(ZSTD_CCtx*)> context(ZSTD_createCCtx(),
                                                                                ZSTD_freeCCtx);
  if (!context) throw std::bad_alloc();
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_compressionLevel, 1);
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_checksumFlag, 1);
  const size_t size = ZSTD_compress2(context.get(), out, ZSTD_compressBound(bytes), data, bytes);
  if (ZSTD_isError(size) != 0) throw EnvironmentError(ZSTD_getErrorName(size));
  return static_cast<int64_t>(size);
}

// Returns the length with the CRC.
int64_t append_crc(std::byte* data, int64_t bytes) {
  const uint32_t crc = crc32c(data, bytes);
  std::memcpy(data + bytes, &crc, kCrcBytes);
  return bytes + kCrcBytes;
}

}  // namespace

ZarrEncoder::ZarrEncoder(const Shape& cell, const Shape& chunk, int64_t element_size,
                         bool compresses)
    : chunks_(cell, chunk),
      element_size_(element_size),
      chunk_bytes_(element_count(chunk) * element_size),
      compresses_(compresses) {}

int64_t ZarrEncoder::longest_chunk() const {
  return compresses_ ? static_cast<int64_t>(ZSTD_compressBound(chunk_bytes_))
                     : chunk_bytes_ + kCrcBytes;
}

void ZarrEncoder::gather(const View& cell, const Box& chunk, std::byte* target) const {
  const Box part = intersect(chunk, cell.box);
  if (part != chunk) std::memset(target, 0, chunk_bytes_);
  copy_into(cell.part(part, element_size_), target, chunk, element_size_);
}

// Returns the length. `room` holds a chunk on its way to the compressor.
int64_t ZarrEncoder::put_chunk(const View& cell, const Box& chunk, std::byte* target,
                               std::byte* room) const {
  if (compresses_ && chunk == cell.box) return compress(cell.data, chunk_bytes_, target);
  gather(cell, chunk, compresses_ ? room : target);
  return compresses_ ? compress(room, chunk_bytes_, target) : append_crc(target, chunk_bytes_);
}

int64_t ZarrEncoder::put_shard(const View& cell, std::byte* target, std::byte* room) const {
  std::vector<ShardEntry> index(chunks_.size());
  uint32_t of_checksums = 0;
  int64_t end = 0;
  for (int64_t number = 0; number < chunks_.size(); ++number) {
    const Box chunk = chunks_.box(number).shifted(cell.box.start);
    if (!overlaps(chunk, cell.box)) continue;
    const int64_t length = put_chunk(cell, chunk, target + end, room);
    index[number] = {static_cast<uint64_t>(end), static_cast<uint64_t>(length)};
    end += length;
    of_checksums = crc32c(target + end - kCrcBytes, kCrcBytes, of_checksums);
  }
  // Chunks that end in their own CRC give all shards the same one, and a receipt must tell them
  // apart. These bytes do that, and readers pass over what the index does not list.
  std::memcpy(target + end, &of_checksums, kCrcBytes);
  end += kCrcBytes;
  const auto index_bytes = static_cast<int64_t>(index.size() * sizeof(ShardEntry));
  std::memcpy(target + end, index.data(), index_bytes);
  return end + append_crc(target + end, index_bytes);
}

Spans ZarrEncoder::encode(const View& cell, Buffer& spare) const {
  const Box whole{cell.box.start, chunks_.shape()};
  const int64_t longest =
      chunks_.size() * (longest_chunk() + int64_t{sizeof(ShardEntry)}) + 2 * kCrcBytes;
  std::byte* target = spare.reserve(longest + (compresses_ ? chunk_bytes_ : 0));
  if (chunks_.size() > 1) return {Span(target, put_shard(cell, target, target + longest))};
  if (compresses_) return {Span(target, put_chunk(cell, whole, target, target + longest))};

  // The CRC is a span of its own, which tells receipts apart and spares a copy.
  if (whole != cell.box) gather(cell, whole, target + kCrcBytes);
  const Span chunk(whole != cell.box ? target + kCrcBytes : cell.data, chunk_bytes_);
  std::memcpy(target, &chunk.crc, kCrcBytes);
  return {chunk, Span(target, kCrcBytes)};
}

}  // namespace tensorferry
