#include "plan/digests.h"

#include "base/error.h"
#include "base/threads.h"

namespace tensorferry {

std::vector<size_t> digests_of_part(const Workload& workload, const std::vector<int64_t>& owners,
                                    int64_t part) {
  std::vector<size_t> sources;
  for (size_t task = 0; task < owners.size(); ++task) {
    if (owners[task] != part) continue;
    for (const Read& read : workload.tasks[task].reads) {
      if (read.request == 0 && workload.demands[read.source].table.digest())
        sources.push_back(read.source);
    }
  }
  return sources;
}

void check_digests(const Workload& workload, std::vector<size_t> sources, bool trusts_finished,
                   const Resources& resources) {
  std::erase_if(sources, [&](size_t source) {
    const Demand& demand = workload.demands[source];
    return demand.checks_digest || (trusts_finished && demand.requests.empty());
  });
  parallel_for(resources.threads, std::ssize(sources), [&](int64_t i, int) {
    const ChunkTable& table = workload.demands[sources[i]].table;
    if (crc32c_of(table.chunks[0]) != table.digest()) throw DamageError(table.digest_problem());
  });
}

}  // namespace tensorferry
