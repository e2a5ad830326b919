#pragma once

#include <cstdint>
#include <functional>

namespace tensorferry {

// The cores this process may use: its affinity mask, capped by a container's CPU quota.
int available_cores();

// Calls `work(thread)` on `threads` threads, this one among them, and rethrows the first error.
void run_threads(int threads, const std::function<void(int)>& work);

// Calls `work(item, thread)` for each item below `count`. An error stops the rest.
void parallel_for(int threads, int64_t count, const std::function<void(int64_t, int)>& work);

}  // namespace tensorferry
