#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tensorferry {

// Sorted keys and where their values lie, in about 20 bytes each. A large cluster writes millions
// of keys, which differ from their neighbours only in the last digits.
class PackedIndex {
 public:
  struct Place {
    uint64_t file = 0;
    uint64_t offset = 0;
    uint64_t length = 0;
  };

  // Keys must come in rising order.
  void add(std::string_view key, const Place& place);
  std::optional<Place> find(std::string_view key) const;

 private:
  // Each entry holds what its key adds to a beginning of the key before.
  struct Block {
    std::string first_key;
    std::string entries;
  };

  std::vector<Block> blocks_;
  std::string last_key_;
  size_t count_ = 0;
};

}  // namespace tensorferry
