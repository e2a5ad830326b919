#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

namespace tensorferry {

// Numbers, each in a group of its own until it is linked with another.
class Groups {
 public:
  explicit Groups(size_t count) : leader_(count) { std::iota(leader_.begin(), leader_.end(), 0); }

  // The least number in its group.
  size_t leader(size_t number) {
    while (leader_[number] != number) number = leader_[number] = leader_[leader_[number]];
    return number;
  }
  void link(size_t a, size_t b) {
    a = leader(a);
    b = leader(b);
    leader_[std::max(a, b)] = std::min(a, b);
  }

 private:
  std::vector<size_t> leader_;
};

}  // namespace tensorferry
