#include "formats/orbax/ocdbt_encoding.h"

#include <zstd.h>

#include <cstring>

#include "base/error.h"
#include "base/units.h"
#include "formats/byte_stream.h"
#include "kernels/crc32c.h"

namespace tensorferry::ocdbt {
namespace {

constexpr size_t kFixedHeaderBytes = 12;
constexpr uint64_t kMaxStringBytes = 65535;

std::string decompress(std::string_view frame, const std::string& origin) {
  const StreamPtr stream =
      stream_zstd(stream_extent(Extent::in_memory(origin, std::string(frame))), false, origin);
  constexpr int64_t kStep = 64 * kKiB;
  std::string body;
  for (int64_t got = kStep; got == kStep;) {
    const int64_t size = std::ssize(body);
    require_at_most(size, kMaxMetadataBytes, "bytes in one block of metadata", origin);
    body.resize(size + kStep);
    got = stream->read(reinterpret_cast<std::byte*>(body.data()) + size, kStep);
    body.resize(size + got);
  }
  return body;
}

}  // namespace

void Decoder::require(bool condition, std::string_view otherwise) const {
  if (!condition) fail_damaged("{} is damaged: {}", origin_, otherwise);
}

std::string_view Decoder::bytes(uint64_t count) {
  require(count <= rest_.size(), "it is truncated");
  const std::string_view taken = rest_.substr(0, count);
  rest_.remove_prefix(count);
  return taken;
}

uint64_t Decoder::varint() {
  uint64_t value = 0;
  for (int shift = 0;; shift += 7) {
    require(shift < 64, "a number is too long");
    const uint64_t next = byte();
    value |= (next & 0x7F) << shift;
    if (next < 0x80) return value;
  }
}

Column Decoder::column(uint64_t count) {
  require(count <= rest_.size(), "it is truncated");
  require_at_most(static_cast<int64_t>(count), kMaxChunks, "entries in one node", origin_);
  Column values(count);
  for (uint64_t& value : values) value = varint();
  return values;
}

Strings Decoder::prefixed_strings(uint64_t count, Column* between) {
  if (count == 0) return {};
  const Column shared = column(count - 1);
  const Column tails = column(count);
  if (between != nullptr) *between = column(count);
  Strings strings(count);
  int64_t total = 0;
  for (size_t i = 0; i < count; ++i) {
    if (i > 0) {
      require(shared[i - 1] <= strings[i - 1].size(), "a name shares more than there is");
      strings[i] = strings[i - 1].substr(0, shared[i - 1]);
    }
    strings[i] += bytes(tails[i]);
    require(strings[i].size() <= kMaxStringBytes, "a name is too long");
    require_at_most(total += std::ssize(strings[i]), 2 * kMaxMetadataBytes,
                    "bytes of names in one node", origin_);
    require(between == nullptr || (*between)[i] <= strings[i].size(), "a prefix is too long");
  }
  return strings;
}

void put_varint(std::string& out, uint64_t value) {
  for (; value >= 0x80; value >>= 7) out += static_cast<char>(value | 0x80);
  out += static_cast<char>(value);
}

void put_u64(std::string& out, uint64_t value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof value);
}

std::string open_envelope(std::string_view stored, std::string_view magic,
                          const std::string& origin) {
  Decoder decoder(stored, origin);
  decoder.require(decoder.bytes(magic.size()) == magic, "it does not start as OCDBT does");
  uint64_t length = 0;
  std::memcpy(&length, decoder.bytes(sizeof length).data(), sizeof length);
  decoder.require(length == stored.size(), "it is truncated, or has grown");
  const uint64_t version = decoder.varint();
  const uint64_t compression = decoder.varint();
  const std::string_view body = decoder.bytes(decoder.remaining() - kCrcBytes);
  uint32_t crc = 0;
  std::memcpy(&crc, decoder.bytes(kCrcBytes).data(), kCrcBytes);
  decoder.require(crc == crc32c(stored.data(), std::ssize(stored) - kCrcBytes),
                  "it fails its CRC-32C checksum");
  if (version != 0 || compression > 1) {
    fail("{} is in a newer OCDBT format (version {}, compression {}). Upgrade tensorferry.", origin,
         version, compression);
  }
  return compression == 0 ? std::string(body) : decompress(body, origin);
}

std::string seal_envelope(std::string_view body, std::string_view magic) {
  std::string frame(ZSTD_compressBound(body.size()), '\0');
  const size_t size = ZSTD_compress(frame.data(), frame.size(), body.data(), body.size(), 1);
  if (ZSTD_isError(size) != 0) throw EnvironmentError(ZSTD_getErrorName(size));
  constexpr std::string_view kVersionAndZstd("\0\1", 2);
  std::string stored(magic);
  put_u64(stored, kFixedHeaderBytes + kVersionAndZstd.size() + size + kCrcBytes);
  stored += kVersionAndZstd;
  stored.append(frame, 0, size);
  const uint32_t crc = crc32c(stored.data(), std::ssize(stored));
  return stored.append(reinterpret_cast<const char*>(&crc), kCrcBytes);
}

}  // namespace tensorferry::ocdbt
