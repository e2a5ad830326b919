#include "plan/parts.h"

#include <algorithm>
#include <numeric>

#include "plan/even_parts.h"
#include "plan/groups.h"

namespace tensorferry {
namespace {

// Tasks are linked by the chunks that are decoded whole.
Groups group_by_chunks(const Workload& workload) {
  Groups groups(workload.tasks.size());
  constexpr size_t kNoTask = SIZE_MAX;
  // For each source, the first task to read each chunk.
  std::vector<std::vector<size_t>> first_readers(workload.demands.size());
  for (size_t task = 0; task < workload.tasks.size(); ++task) {
    for (const Read& read : workload.tasks[task].reads) {
      const Demand& demand = workload.demands[read.source];
      if (!demand.table.encoding.is_read_whole()) continue;
      std::vector<size_t>& first = first_readers[read.source];
      first.resize(demand.table.chunks.size(), kNoTask);
      size_t linked = task;
      for (const int64_t chunk : demand.table.grid.cells_touching(demand.requests[read.request])) {
        if (first[chunk] == kNoTask) first[chunk] = task;
        if (first[chunk] != linked) groups.link(task, linked = first[chunk]);
      }
    }
  }
  return groups;
}

}  // namespace

std::vector<int64_t> split_into_parts(const Workload& workload, int64_t parts) {
  std::vector<int64_t> owners(workload.tasks.size(), 0);
  if (parts == 1) return owners;
  Groups groups = group_by_chunks(workload);
  std::vector<size_t> order(owners.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](size_t a, size_t b) { return groups.leader(a) < groups.leader(b); });
  std::vector<int64_t> sizes;
  sizes.reserve(order.size());
  for (const size_t task : order) sizes.push_back(workload.tasks[task].bytes);
  const std::vector<int64_t> in_order = even_parts(sizes, parts);
  for (size_t i = 0; i < order.size(); ++i) owners[order[i]] = in_order[i];
  return owners;
}

}  // namespace tensorferry
