#include "rollout/live_rollout.h"

#include "base/error.h"
#include "base/threads.h"
#include "plan/computation.h"
#include "rollout/rollout_plan.h"
#include "rollout/splice.h"

namespace tensorferry {
namespace {

// A tile is written in several passes, one for each shard, so it must stay in the cache.
constexpr int64_t kLiveTileBytes = kMiB;

// Stands for an array that each step supplies anew.
class NoStorage : public TensorStorage {
 public:
  explicit NoStorage(const TensorInfo& info) : layout_(plain_tensor(info, {})) {}
  void require_present(Notes& /*notes*/) const override {}
  ChunkTable chunks() const override { return layout_.storage->chunks(); }

 private:
  Tensor layout_;
};

Plan detached(Plan plan) {
  for (Tensor& source : plan.sources) source.storage = std::make_shared<NoStorage>(source);
  choose_tiles(plan, Tiling::kOutputOrder, kLiveTileBytes);
  return plan;
}

}  // namespace

LiveRollout::LiveRollout(Plan plan, Notes& notes) : transfer_(detached(std::move(plan)), notes) {}

std::map<size_t, Box> source_boxes(const Plan& plan, size_t first, size_t last) {
  std::map<size_t, Box> boxes;
  for (size_t output = first; output < last; ++output) {
    for (const Move& move : plan.moves.at(output)) {
      if (element_count(move.block) == 0) continue;
      const Box box = move.from.bounds(move.block, Box::whole(move.block));
      Box& all = boxes.emplace(move.source, box).first->second;
      all = enclose(all, box);
    }
  }
  return boxes;
}

void LiveRollout::convert(size_t first, std::span<std::byte* const> outputs,
                          const std::map<size_t, View>& sources, int threads, Notes& notes) {
  const Plan& plan = transfer_.plan();
  const Workload& workload = transfer_.workload();
  for (const auto& [source, box] : source_boxes(plan, first, first + outputs.size())) {
    if (intersect(box, sources.at(source).box) == box) continue;
    fail("{} is smaller than its shape says. Give an ordinary array.", plan.sources[source].name);
  }
  for (const size_t edge : {first, first + outputs.size()}) {
    if (edge < plan.outputs.size() && count_results(plan, edge) == 0)
      throw std::logic_error(plan.outputs[edge].name + " is computed with the tensor before it");
  }
  const size_t begin = transfer_.tasks_before(first);
  const size_t end = transfer_.tasks_before(first + outputs.size());
  std::vector<Workspace> workspaces(threads);
  parallel_for(threads, static_cast<int64_t>(end - begin), [&](int64_t item, int thread) {
    const size_t task = begin + item;
    TaskContext context{task, thread, workspaces[thread], [&](size_t index) {
                          const Read& read = workload.tasks[task].reads[index];
                          const Demand& demand = workload.demands[read.source];
                          return sources.at(read.source)
                              .part(demand.requests[read.request], demand.table.element_size);
                        }};
    std::vector<Transfer::Result> results = transfer_.results_of(task);
    for (auto& [tile, place] : results)
      place = outputs[tile.output - first] + plan.outputs[tile.output].first_byte(tile.box);
    const auto& [tile, place] = results[0];
    const bool is_only_moved = results.size() == 1 && !plan.outputs[tile.output].must_be_finite;
    if (!is_only_moved || !splice_rows(plan, tile, sources, place))
      transfer_.compute(context, results);
  });
  const Strings overflowed = transfer_.overflowed();
  if (overflows_told_.exchange(overflowed.size()) < overflowed.size()) {
    warn_of_overflow(overflowed, notes);
  }
}

}  // namespace tensorferry
