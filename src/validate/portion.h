#pragma once

#include <cstdint>
#include <vector>

#include "plan/even_parts.h"

namespace tensorferry {

// One of several runs that share the reading of a check.
struct Portion {
  int64_t part = 0;  // Counts from 0.
  int64_t parts = 1;

  template <typename Item, typename Size>
  std::vector<Item> of(const std::vector<Item>& items, Size size_of_item) const {
    std::vector<int64_t> sizes;
    sizes.reserve(items.size());
    for (const Item& item : items) sizes.push_back(size_of_item(item));
    const std::vector<int64_t> owners = even_parts(sizes, parts);
    std::vector<Item> own;
    for (size_t i = 0; i < items.size(); ++i) {
      if (owners[i] == part) own.push_back(items[i]);
    }
    return own;
  }
};

}  // namespace tensorferry
