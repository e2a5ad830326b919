#include "formats/orbax/packed_index.h"

#include <algorithm>

#include "formats/orbax/ocdbt_encoding.h"

namespace tensorferry {
namespace {

// A search reads half a block.
constexpr size_t kKeysInBlock = 32;

size_t shared_length(std::string_view a, std::string_view b) {
  return std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first - a.begin();
}

}  // namespace

void PackedIndex::add(std::string_view key, const Place& place) {
  if (count_++ % kKeysInBlock == 0) {
    if (!blocks_.empty()) blocks_.back().entries.shrink_to_fit();
    blocks_.push_back({std::string(key), ""});
    last_key_ = key;
  }
  std::string& entries = blocks_.back().entries;
  const uint64_t shared = shared_length(key, last_key_);
  for (const uint64_t number :
       {place.file, place.offset, place.length, shared, key.size() - shared})
    ocdbt::put_varint(entries, number);
  entries += key.substr(shared);
  last_key_ = key;
}

std::optional<PackedIndex::Place> PackedIndex::find(std::string_view key) const {
  const auto after = std::upper_bound(
      blocks_.begin(), blocks_.end(), key,
      [](std::string_view wanted, const Block& block) { return wanted < block.first_key; });
  if (after == blocks_.begin()) return std::nullopt;
  const Block& block = *std::prev(after);
  std::string current = block.first_key;
  for (ocdbt::Decoder entries(block.entries, ""); entries.remaining() > 0;) {
    const Place place{entries.varint(), entries.varint(), entries.varint()};
    current.resize(entries.varint());
    current += entries.bytes(entries.varint());
    if (current == key) return place;
  }
  return std::nullopt;
}

}  // namespace tensorferry
