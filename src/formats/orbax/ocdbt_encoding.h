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

  size_t remaining() const { return rest_.size(); }
  std::string_view bytes(uint64_t count);
  uint8_t byte() { return static_cast<uint8_t>(bytes(1)[0]); }
  uint64_t varint();
  Column column(uint64_t count);
  // Strings that share their first bytes with the one before. `between` reads the column that
  // stands between the lengths and the bytes, if the structure has one.
  Strings prefixed_strings(uint64_t count, Column* between);
  void require(bool condition, std::string_view otherwise) const;

 private:
  std::string_view rest_;
  std::string origin_;
};

void put_varint(std::string& out, uint64_t value);
void put_u64(std::string& out, uint64_t value);

// Verifies the envelope and returns its decompressed body.
std::string open_envelope(std::string_view stored, std::string_view magic,
                          const std::string& origin);
std::string seal_envelope(std::string_view body, std::string_view magic);

}  // namespace tensorferry::ocdbt
