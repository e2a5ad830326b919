#pragma once

#include <tensorferry/types.h>

#include <functional>

// What a run may use, and how it shares its work with other processes.
namespace tensorferry {

// The cores this process may use: its affinity mask, capped by a container's CPU quota.
int available_cores();

// Told how many of `total` bytes are done. Called from worker threads, one at a time.
using ProgressCallback = std::function<void(int64_t done, int64_t total)>;

// What a run that reads weights may use.
struct Resources {
  int64_t memory = kGiB;
  int threads = available_cores();
  ProgressCallback progress;
  bool waits_for_network = false;

  // Waiting for a server takes no core, so more threads then share the work. Each may hold a
  // file to read and one to write.
  int workers() const;
};

// How one process takes part in making an output.
struct WorkShare {
  enum class Role : uint8_t {
    kWhole,   // Writes every piece, and commits.
    kPart,    // Writes its share of the pieces, beside other processes.
    kCommit,  // Commits what the parts wrote.
  };
  Role role = Role::kWhole;
  int64_t part = 0;  // Counts from 0.
  int64_t parts = 1;
};

// What staging takes besides the output itself. Both are 0 on a disk.
struct StagingCost {
  int64_t requests = 0;         // To a bucket, roughly.
  int64_t temporary_bytes = 0;  // Stored beside the destination until the commit.
};

}  // namespace tensorferry
