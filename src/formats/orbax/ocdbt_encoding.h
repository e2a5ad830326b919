#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.h"

// The primitives of TensorStore's OCDBT format: varints, columns and the checksummed envelope.
namespace tensorferry::ocdbt {

inline constexpr const char* kManifestFile = "manifest.ocdbt";
constexpr std::string_view kManifestMagic = "\x0c\xdb\x3a\x2a";
constexpr std::string_view kNodeMagic = "\x0c\xdb\x20\xde";
constexpr size_t kDatabaseIdBytes = 16;

using Column = std::vector<uint64_t>;

// Reads a body, and fails cleanly where it is cut short.
class Decoder {
 public:
  Decoder(std::string_view bytes, std::string origin) : rest_(bytes), origin_(std::move(origin)) {}

  const std::string& origin() const { return origin_; }
  size_t remaining() const { return rest_.size(); }
  std::string_view bytes(uint64_t count);
  uint8_t byte() { return static_cast<uint8_t>(bytes(1)[0]); }
  uint64_t varint();
  Column column(uint64_t count);
  // Passes over a column, and returns a decoder of it. A leaf's columns are too long to hold.
  Decoder lazy_column(uint64_t count);
  void require(bool condition, std::string_view otherwise) const;

 private:
  std::string_view rest_;
  std::string origin_;
};

// Strings that share their first bytes with the one before, decoded one at a time.
class PrefixedStrings {
 public:
  // `between` reads the column that stands between the lengths and the bytes, if the structure has
  // one.
  PrefixedStrings(Decoder& decoder, uint64_t count, Column* between = nullptr);

  const std::string& next();

 private:
  Decoder shared_;
  Decoder tails_;
  const Column* between_;
  std::string_view bytes_;
  std::string current_;
  size_t taken_ = 0;
  int64_t total_bytes_ = 0;
};

void put_varint(std::string& out, uint64_t value);
void put_u64(std::string& out, uint64_t value);

// Verifies the envelope and returns its decompressed body.
std::string open_envelope(std::string_view stored, std::string_view magic,
                          const std::string& origin);
std::string seal_envelope(std::string_view body, std::string_view magic);

}  // namespace tensorferry::ocdbt
