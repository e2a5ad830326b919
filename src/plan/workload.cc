#include "plan/workload.h"

#include <algorithm>

#include "base/threads.h"
#include "formats/presence.h"
#include "storage/read_ahead.h"

namespace tensorferry {

void Workload::add_sources(const std::vector<Tensor>& tensors, Notes& notes) {
  require_all_present(tensors, notes);
  const size_t first = demands.size();
  demands.resize(first + tensors.size());
  const bool waits = std::any_of(tensors.begin(), tensors.end(), [](const Tensor& tensor) {
    return tensor.storage->has_remote_index();
  });
  parallel_for(waits ? kParallelRequests : 1, std::ssize(tensors),
               [&](int64_t i, int) { demands[first + i].table = tensors[i].storage->chunks(); });
  int64_t absent = 0;
  for (const Demand& demand : demands) demand.table.count_absent(absent);
}

void Workload::keep_only(const std::vector<bool>& is_wanted) {
  std::vector<std::vector<Box>> kept(demands.size());
  for (size_t number = 0; number < tasks.size(); ++number) {
    Task& task = tasks[number];
    if (!is_wanted[number]) task = {.is_left_out = true};
    for (Read& read : task.reads) {
      kept[read.source].push_back(std::move(demands[read.source].requests[read.request]));
      read.request = kept[read.source].size() - 1;
    }
  }
  for (size_t source = 0; source < demands.size(); ++source) {
    Demand& demand = demands[source];
    demand.requests = std::move(kept[source]);
    demand.checks_digest = demand.table.digest() && demand.is_partitioned_in_runs();
  }
}

void Workload::add_read(size_t source, const Box& box) {
  Demand& demand = demands[source];
  tasks.back().reads.push_back({source, demand.requests.size()});
  demand.requests.push_back(demand.table.to_stored(box));
}

bool Workload::reads_remotely() const {
  return std::ranges::any_of(demands, [](const Demand& each) { return each.table.is_remote(); });
}

int64_t Workload::task_bytes() const {
  int64_t bytes = 0;
  for (const Task& task : tasks) bytes += task.bytes;
  return bytes;
}

}  // namespace tensorferry
