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
constexpr size_t kMaxVarintBytes = 10;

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
  for (size_t at = 0; at < rest_.size() && at < kMaxVarintBytes; ++at) {
    const uint64_t next = static_cast<uint8_t>(rest_[at]);
    value |= (next & 0x7F) << (7 * at);
    if (next >= 0x80) continue;
    rest_.remove_prefix(at + 1);
    return value;
  }
  fail_damaged("{} is damaged: {}", origin_,
               rest_.size() < kMaxVarintBytes ? "it is truncated" : "a number is too long");
}

Decoder Decoder::lazy_column(uint64_t count) {
  require(count <= rest_.size(), "it is truncated");
  require_at_most(static_cast<int64_t>(count), kMaxChunks, "entries in one node", origin_);
  const std::string_view start = rest_;
  for (uint64_t i = 0; i < count; ++i) varint();
  return {start.substr(0, start.size() - rest_.size()), origin_};
}

Column Decoder::column(uint64_t count) {
  Decoder numbers = lazy_column(count);
  Column values(count);
  for (uint64_t& value : values) value = numbers.varint();
  return values;
}

PrefixedStrings::PrefixedStrings(Decoder& decoder, uint64_t count, Column* between)
    : shared_(decoder.lazy_column(count == 0 ? 0 : count - 1)),
      tails_(decoder.lazy_column(count)),
      between_(between) {
  if (between != nullptr) *between = decoder.column(count);
  uint64_t bytes = 0;
  for (Decoder tails = tails_; tails.remaining() > 0;) {
    const uint64_t tail = tails.varint();
    decoder.require(tail <= decoder.remaining(), "it is truncated");
    bytes += tail;
  }
  bytes_ = decoder.bytes(bytes);
}

const std::string& PrefixedStrings::next() {
  const uint64_t shared = taken_ == 0 ? 0 : shared_.varint();
  tails_.require(shared <= current_.size(), "a name shares more than there is");
  const uint64_t tail = tails_.varint();
  tails_.require(shared + tail <= kMaxStringBytes, "a name is too long");
  current_.resize(shared);
  current_ += bytes_.substr(0, tail);
  bytes_.remove_prefix(tail);
  require_at_most(total_bytes_ += std::ssize(current_), 2 * kMaxMetadataBytes,
                  "bytes of names in one node", tails_.origin());
  tails_.require(between_ == nullptr || (*between_)[taken_] <= current_.size(),
                 "a prefix is too long");
  ++taken_;
  return current_;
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
