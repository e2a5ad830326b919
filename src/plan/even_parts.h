#pragma once

#include <cstdint>
#include <numeric>
#include <vector>

namespace tensorferry {

// The part of each item, where a part is neighbours whose sizes add up to about as much as those of
// every other. Hosts that share work rely on getting the same answer.
inline std::vector<int64_t> even_parts(const std::vector<int64_t>& sizes, int64_t parts) {
  const int64_t part_size = std::accumulate(sizes.begin(), sizes.end(), int64_t{0}) / parts + 1;
  std::vector<int64_t> owners;
  owners.reserve(sizes.size());
  int64_t before = 0;
  for (const int64_t size : sizes) {
    owners.push_back((before + size / 2) / part_size);
    before += size;
  }
  return owners;
}

}  // namespace tensorferry
