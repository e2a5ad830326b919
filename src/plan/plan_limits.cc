#include "plan/plan_limits.h"

#include <algorithm>

#include "base/error.h"

namespace tensorferry {
namespace {

// Each stored chunk is a piece of real metadata, and allows this much more. Orbax's end at 2 GiB.
constexpr int64_t kFreePlanBytes = 2 * kTiB;
constexpr int64_t kPlanBytesPerChunk = 16 * kGiB;
constexpr int64_t kMaxAbsentReads = int64_t{1} << 26;

int64_t stored_chunks(const ChunkTable& table) {
  return std::count_if(table.chunks.begin(), table.chunks.end(),
                       [](const Extent& chunk) { return static_cast<bool>(chunk); });
}

template <typename Tensors>
void require_bytes_within(const Tensors& tensors, int64_t chunks) {
  const int64_t limit = std::min(kMaxPlanBytes, kFreePlanBytes + chunks * kPlanBytesPerChunk);
  int64_t bytes = 0;
  for (const TensorInfo& tensor : tensors) bytes += tensor.bytes();
  if (bytes <= limit) return;
  const TensorInfo& largest = *std::max_element(
      tensors.begin(), tensors.end(),
      [](const TensorInfo& a, const TensorInfo& b) { return a.bytes() < b.bytes(); });
  fail(
      "the tensors come to {}, and the limit for a checkpoint of {} is {}. The largest is {}, of "
      "{}. Check that this shape is right: the metadata is probably damaged.",
      format_bytes(bytes), count_of(chunks, "stored chunk"), format_bytes(limit), largest.name,
      format_shape(largest.shape));
}

int64_t count_touched(const Shape& cell, const Box& box) {
  int64_t count = 1;
  for (size_t axis = 0; axis < cell.size(); ++axis)
    count *= ceil_div(box.end(axis), cell[axis]) - box.start[axis] / cell[axis];
  return count;
}

}  // namespace

void require_plannable_size(const Plan& plan, const Workload& workload) {
  int64_t chunks = 0;
  for (const Demand& demand : workload.demands) chunks += stored_chunks(demand.table);
  require_bytes_within(plan.sources, chunks);
  require_bytes_within(plan.outputs, chunks);
}

void require_few_absent_reads(const Workload& workload) {
  int64_t reads = 0;
  for (const Demand& demand : workload.demands) {
    const ChunkTable& table = demand.table;
    const int64_t absent = std::ssize(table.chunks) - stored_chunks(table);
    if (absent == 0) continue;
    int64_t touched = 0;
    for (const Box& request : demand.requests) touched += count_touched(table.grid.cell(), request);
    reads += touched / std::ssize(table.chunks) * absent;
    require_at_most(reads, kMaxAbsentReads, "reads of chunks that are not stored",
                    "the plan of " + table.name);
  }
}

}  // namespace tensorferry
