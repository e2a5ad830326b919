#pragma once

#include <cstdint>
#include <vector>

namespace tensorferry {

// One of several runs that share the reading of a check.
struct Portion {
  int64_t part = 0;  // Counts from 0.
  int64_t parts = 1;

  // Its items: neighbours, whose sizes add up to about as much as those of every other part.
  template <typename Item, typename Size>
  std::vector<Item> of(const std::vector<Item>& items, Size size_of_item) const {
    int64_t total = 0;
    for (const Item& item : items) total += size_of_item(item);
    std::vector<Item> own;
    int64_t before = 0;
    for (const Item& item : items) {
      const int64_t size = size_of_item(item);
      if ((before + size / 2) / (total / parts + 1) == part) own.push_back(item);
      before += size;
    }
    return own;
  }
};

}  // namespace tensorferry
