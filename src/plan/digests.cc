#include "plan/digests.h"

#include <algorithm>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/threads.h"
#include "formats/chunk_reader.h"
#include "kernels/crc32c.h"

namespace tensorferry {
namespace {

void check_digest(const ChunkTable& table) {
  std::vector<std::byte> block(256 * kKiB);
  uint32_t digest = 0;
  for (ChunkReader reader(table, 0); reader.remaining() > 0;) {
    throw_if_interrupted();
    const int64_t bytes = std::min<int64_t>(reader.remaining(), std::ssize(block));
    reader.read(block.data(), bytes);
    digest = crc32c(block.data(), bytes, digest);
  }
  if (digest != table.digest()) throw DamageError(table.digest_problem());
}

}  // namespace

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

void check_digests(const Workload& workload, std::vector<size_t> sources,
                   const Resources& resources) {
  std::erase_if(sources, [&](size_t source) {
    return workload.demands[source].checks_digest || workload.demands[source].requests.empty();
  });
  parallel_for(resources.threads, std::ssize(sources),
               [&](int64_t i, int) { check_digest(workload.demands[sources[i]].table); });
}

}  // namespace tensorferry
