#include "plan/parts.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace tensorferry {
namespace {

// For each task, the first of those that it is linked with by chunks that are decoded whole.
std::vector<size_t> group_by_chunks(const Workload& workload) {
  std::vector<size_t> leader(workload.tasks.size());
  std::iota(leader.begin(), leader.end(), 0);
  const auto find = [&](size_t task) {
    while (leader[task] != task) task = leader[task] = leader[leader[task]];
    return task;
  };
  std::map<std::pair<size_t, int64_t>, size_t> first_reader;
  for (size_t task = 0; task < leader.size(); ++task) {
    for (const Read& read : workload.tasks[task].reads) {
      const Demand& demand = workload.demands[read.source];
      if (!demand.table.encoding.is_read_whole()) continue;
      for (const int64_t chunk : demand.table.grid.cells_touching(demand.requests[read.request])) {
        const size_t theirs =
            find(first_reader.try_emplace({read.source, chunk}, task).first->second);
        const size_t own = find(task);
        leader[std::max(own, theirs)] = std::min(own, theirs);
      }
    }
  }
  for (size_t task = 0; task < leader.size(); ++task) leader[task] = find(task);
  return leader;
}

}  // namespace

std::vector<int64_t> split_into_parts(const Workload& workload, int64_t parts) {
  std::vector<int64_t> owners(workload.tasks.size(), 0);
  if (parts == 1) return owners;
  const std::vector<size_t> groups = group_by_chunks(workload);
  std::vector<size_t> order(owners.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](size_t a, size_t b) { return groups[a] < groups[b]; });
  int64_t total = 0;
  for (const Task& task : workload.tasks) total += task.bytes;
  const int64_t part_bytes = total / parts + 1;
  int64_t before = 0;
  for (const size_t task : order) {
    owners[task] = (before + workload.tasks[task].bytes / 2) / part_bytes;
    before += workload.tasks[task].bytes;
  }
  return owners;
}

}  // namespace tensorferry
