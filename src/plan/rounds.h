#pragma once

#include <functional>
#include <optional>

#include "plan/workload.h"

// Tasks that share staged sources need not all wait for each other. They are cut into rounds, each
// of which stages only the chunks that its own tasks read.
namespace tensorferry {

struct Round {
  // `sources` are in rising order.
  Round(const Workload& workload, const std::vector<size_t>& sources)
      : chunks(sources.size()), workload_(&workload), sources_(&sources) {}

  void add(size_t task);
  // Takes in the other's tasks.
  void add(const Round& other);
  int64_t decoded_bytes() const;
  // The same, if it took in the other's tasks.
  int64_t decoded_bytes_with(const Round& other) const;
  bool shares_chunks_with(const Round& other) const;

  std::vector<size_t> tasks;
  std::vector<std::optional<Box>> chunks;  // For each source, the box of those that are read.

 private:
  const Workload* workload_;
  const std::vector<size_t>* sources_;
};

// What one round may take. Its first task is let in whatever it takes.
struct RoundLimits {
  int64_t decoded_bytes = INT64_MAX;
  int64_t spilled_bytes = INT64_MAX;
  std::function<int64_t(size_t task)> spilled_by;
};

// Brings together the tasks that read the same chunks of the largest source.
void sort_by_chunk(const Workload& workload, const std::vector<size_t>& sources,
                   std::vector<size_t>& tasks);

// Keeps the order of the tasks. Rounds are as small as they can be without decoding more.
std::vector<Round> cut_into_rounds(const Workload& workload, const std::vector<size_t>& sources,
                                   const std::vector<size_t>& tasks, const RoundLimits& limits);

int64_t decoded_bytes(const std::vector<Round>& rounds);

}  // namespace tensorferry
