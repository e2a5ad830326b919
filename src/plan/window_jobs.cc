#include <algorithm>
#include <map>

#include "formats/chunk_reader.h"
#include "plan/task_group.h"
#include "plan/windows.h"

namespace tensorferry {
namespace {

// A window holds about this many requests, so that it is still in the cache for them.
constexpr int64_t kWindowTiles = 2;
// A decoder that gives less at a time has left the cache before its next turn.
constexpr int64_t kGoodStepBytes = 384 * kKiB;
// Below this, what the decoders hold is not worth weighing against their chunks.
constexpr int64_t kSlightMemory = 16 * kMiB;

// Windows for a group, and what a job holds for them.
struct Windowing {
  Grid grid;
  int64_t decoders = 0;
  int64_t window_bytes = 0;
  int64_t band_bytes = 0;
  int64_t memory = 0;
};

// Sources that are fused, such as gate and up, move in step if they are cut alike.
std::optional<Windowing> windowing_of(const Workload& workload, const TaskGroup& group,
                                      int64_t tiles) {
  const Demand& first = workload.demands[group.sources[0]];
  const int64_t bytes = tiles * first.largest_request();
  std::optional<Windowing> result;
  for (const size_t source : group.sources) {
    const Demand& demand = workload.demands[source];
    const ChunkTable& table = demand.table;
    const std::optional<Grid> grid = cut_into_windows(demand, bytes);
    if (!grid || grid->size() < 2) return std::nullopt;
    if (!result) result = {*grid};
    if (grid->shape() != result->grid.shape() || grid->cell() != result->grid.cell() ||
        table.grid.cell() != first.table.grid.cell())
      return std::nullopt;
    const ChunkParts parts = parts_of_window(table.grid, *grid, 0);
    result->decoders += parts.chunks.count();
    result->window_bytes += parts.count() * table.element_size;
    result->band_bytes += parts.chunks.count() * table.chunk_bytes();
    result->memory +=
        parts.count() * table.element_size + parts.chunks.count() * reader_bytes(table);
  }
  return result;
}

// Nothing if a task reads two windows.
std::map<int64_t, std::vector<size_t>> tasks_by_window(const Workload& workload,
                                                       const TaskGroup& group,
                                                       const Grid& windows) {
  std::map<int64_t, std::vector<size_t>> tasks;
  for (const size_t task : group.tasks) {
    int64_t window = -1;
    for (const Read& read : workload.tasks[task].reads) {
      if (!std::ranges::binary_search(group.sources, read.source)) continue;
      const int64_t touched =
          windows.number(chunks_touching(windows.cell(), workload.box_of(read)).start);
      if (window >= 0 && window != touched) return {};
      window = touched;
    }
    tasks[window].push_back(task);
  }
  return tasks;
}

bool add_bands(const Scheduling& scheduling, const TaskGroup& group, const Windowing& windowing) {
  const ChunkTable& table = scheduling.workload.demands[group.sources[0]].table;
  std::map<int64_t, Job> bands;
  for (const auto& [window, tasks] : tasks_by_window(scheduling.workload, group, windowing.grid)) {
    const Box chunks = chunks_touching(table.grid.cell(), windowing.grid.box(window));
    Job& band = bands[table.grid.number(chunks.start)];
    for (const size_t task : tasks) band.runs.push_back({task});
    band.windows.push_back({window, band.runs.size()});
  }
  for (auto& [first_chunk, band] : bands) {
    band.sources = group.sources;
    band.memory = windowing.memory;
    band.longest_step = table.chunk_bytes();
    band.window_grid = windowing.grid;
    band.decoded_bytes = std::ssize(band.windows) * windowing.window_bytes;
    band.open_files = windowing.decoders;
    for (const size_t source : group.sources) scheduling.schedule.routes[source] = Route::kWindow;
    scheduling.schedule.jobs.push_back(std::move(band));
  }
  return !bands.empty();
}

}  // namespace

bool add_window_jobs(const Scheduling& scheduling, const TaskGroup& group) {
  const auto fits = [&](const std::optional<Windowing>& windowing) {
    return windowing && windowing->memory <= scheduling.job_memory &&
           windowing->decoders <= most_open_decoders() &&
           windowing->memory <= std::max(kSlightMemory, windowing->band_bytes);
  };
  const std::optional<Windowing> least = windowing_of(scheduling.workload, group, kWindowTiles);
  if (!fits(least)) return false;
  // A wider window has a task for each worker that has decoded a part of it, and a good step for
  // each decoder.
  const int64_t decoders = least.value().decoders;
  const int64_t widest =
      std::max(std::min<int64_t>(scheduling.schedule.workers, decoders),
               kWindowTiles * decoders * kGoodStepBytes / least.value().window_bytes);
  for (int64_t tiles = widest; tiles > kWindowTiles; tiles /= 2) {
    const std::optional<Windowing> wider = windowing_of(scheduling.workload, group, tiles);
    if (fits(wider) && add_bands(scheduling, group, wider.value())) return true;
  }
  return add_bands(scheduling, group, least.value());
}

}  // namespace tensorferry
