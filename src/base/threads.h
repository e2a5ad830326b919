#pragma once

#include <tensorferry/resources.h>

#include <cstdint>
#include <functional>

namespace tensorferry {

// The limit on open files, which everything that is done many times at once must follow.
int most_open_files();
// To the hard limit. For a program, and not for a library in another's process.
void raise_open_file_limit();

// Calls `work(thread)` on `threads` threads, this one among them, and rethrows the first error.
void run_threads(int threads, const std::function<void(int)>& work);

// Calls `work(item, thread)` for each item below `count`. An error stops the rest.
void parallel_for(int threads, int64_t count, const std::function<void(int64_t, int)>& work);

}  // namespace tensorferry
