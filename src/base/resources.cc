#include "base/resources.h"

#include <algorithm>

namespace tensorferry {

int Resources::workers() const {
  constexpr int kNetworkWorkers = 16;
  const int wanted = waits_for_network ? std::max(threads, kNetworkWorkers) : threads;
  return std::min(wanted, std::max(most_open_files() / 4, 1));
}

}  // namespace tensorferry
