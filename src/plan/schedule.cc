#include "plan/schedule.h"

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>

#include "plan/groups.h"
#include "plan/window_feed.h"
#include "storage/read_ahead.h"

namespace tensorferry {
namespace {

// A decoder's window and its input, or a compressor's tables.
constexpr int64_t kCodecBytes = 4 * kMiB;
// Below these, ranges cost more than staging the tensor in memory, or than a second pass.
constexpr int64_t kRunBeatingMemory = 32 * kKiB;
constexpr int64_t kRunBeatingScratch = 4 * kKiB;
constexpr int64_t kRunWorthARequest = 512 * kKiB;
// Each slab should give each request this much, or the scratch file is written in crumbs.
constexpr int64_t kGoodShareBytes = 128 * kKiB;
constexpr int64_t kLeastSlabBytes = kMiB;
constexpr int64_t kNeverSpilledBytes = 64 * kKiB;
// A window holds about this many requests, so that it is still in the cache for them.
constexpr int64_t kWindowTiles = 2;
// Each decoder holds a file open.
constexpr int64_t kMaxDecoders = 512;

int64_t sum_of_largest(const std::vector<Job>& jobs, int64_t Job::*field, size_t count) {
  std::vector<int64_t> values;
  values.reserve(jobs.size());
  for (const Job& job : jobs) values.push_back(job.*field);
  std::sort(values.begin(), values.end(), std::greater<>());
  values.resize(std::min(count, values.size()));
  return std::accumulate(values.begin(), values.end(), int64_t{0});
}

int64_t largest_request(const Demand& demand) {
  int64_t count = 0;
  for (const Box& request : demand.requests) count = std::max(count, request.count());
  return count * demand.table.element_size;
}

int64_t workspace_bytes(const Workload& workload, bool prefetches) {
  int64_t largest = 0;
  int64_t overlaid = 0;
  for (const Task& task : workload.tasks) largest = std::max(largest, task.bytes);
  for (const Demand& demand : workload.demands) {
    const int64_t bytes = largest_request(demand);
    largest = std::max(largest, bytes);
    if (!demand.table.overlay) continue;
    overlaid =
        std::max(overlaid, demand.table.overlay->working_bytes(bytes / demand.table.element_size));
  }
  return (prefetches ? 4 : 3) * largest + overlaid + kCodecBytes;
}

// Groups of tasks that are linked by the sources that cannot be read directly. The tasks that read
// none of those are the last group.
std::vector<Job> group_tasks(const Workload& workload, const std::vector<bool>& is_direct) {
  constexpr size_t kNone = SIZE_MAX;
  Groups groups(workload.demands.size());
  std::vector<size_t> staged_source(workload.tasks.size(), kNone);
  for (size_t task = 0; task < staged_source.size(); ++task) {
    for (const Read& read : workload.tasks[task].reads) {
      if (is_direct[read.source]) continue;
      if (staged_source[task] != kNone) groups.link(read.source, staged_source[task]);
      staged_source[task] = read.source;
    }
  }
  std::vector<Job> jobs;
  Job direct;
  std::vector<size_t> job_of(workload.demands.size(), kNone);
  for (size_t task = 0; task < staged_source.size(); ++task) {
    if (workload.tasks[task].is_left_out) continue;
    if (staged_source[task] == kNone) {
      direct.runs.push_back({task});
      continue;
    }
    size_t& job = job_of[groups.leader(staged_source[task])];
    if (job == kNone) {
      job = jobs.size();
      jobs.emplace_back();
    }
    jobs[job].runs.push_back({task});
  }
  for (size_t source = 0; source < workload.demands.size(); ++source) {
    if (const size_t job = job_of[groups.leader(source)]; job != kNone)
      jobs[job].sources.push_back(source);
  }
  if (!direct.runs.empty()) jobs.push_back(std::move(direct));
  return jobs;
}

class Router {
 public:
  Router(const Workload& workload, Schedule& schedule, bool allows_windows)
      : workload_(workload), schedule_(schedule), allows_windows_(allows_windows) {}

  bool reads_directly(const Demand& demand) const {
    if (demand.table.is_remote()) return demand.suits_direct(kRunWorthARequest);
    return demand.suits_direct(fits(demand, 0) ? kRunBeatingMemory : kRunBeatingScratch);
  }

  // Adds the job to the schedule, or one job for each band of its sources.
  void route(Job job) const {
    const bool is_single = job.sources.size() == 1;
    if (is_single && workload_.demands[job.sources[0]].suits_stream()) {
      stream(job);
    } else if (add_bands(job)) {
      return;
    } else {
      stage(job);
    }
    schedule_.jobs.push_back(std::move(job));
  }

 private:
  void stage(Job& job) const {
    int64_t widest_slab = 0;
    int64_t spilled_chunks = 0;
    for (const size_t source : job.sources) {
      const Demand& demand = workload_.demands[source];
      job.longest_step = std::max(job.longest_step, demand.table.chunk_bytes());
      if (fits(demand, job.memory) || demand.decoded_bytes() <= kNeverSpilledBytes) {
        schedule_.routes[source] = Route::kMemory;
        job.memory += demand.decoded_bytes();
      } else {
        schedule_.routes[source] = Route::kScratch;
        job.scratch += demand.requested_bytes();
        spilled_chunks += demand.table.grid.size();
      }
    }
    for (const size_t source : job.sources) {
      if (schedule_.routes[source] != Route::kScratch) continue;
      schedule_.slab_bytes[source] = slab_bytes(workload_.demands[source], job.memory);
      widest_slab = std::max(widest_slab, schedule_.slab_bytes[source]);
    }
    job.memory += widest_slab * std::min<int64_t>(spilled_chunks, schedule_.workers);
  }

  // The runs that read each window. Nothing if a task reads two.
  std::map<int64_t, std::vector<size_t>> tasks_by_window(const Job& job,
                                                         const Grid& windows) const {
    std::map<int64_t, std::vector<size_t>> tasks;
    for (const std::vector<size_t>& single : job.runs) {
      int64_t window = -1;
      for (const Read& read : workload_.tasks[single[0]].reads) {
        if (!std::binary_search(job.sources.begin(), job.sources.end(), read.source)) continue;
        const Box& request = workload_.demands[read.source].requests[read.request];
        const int64_t touched = windows.cells_touching(request).at(0);
        if (window >= 0 && window != touched) return {};
        window = touched;
      }
      tasks[window].push_back(single[0]);
    }
    return tasks;
  }

  // Sources that are fused, such as gate and up, move in step if they are cut alike.
  std::optional<Grid> common_windows(const Job& job) const {
    const Demand& first = workload_.demands[job.sources[0]];
    const int64_t bytes = kWindowTiles * largest_request(first);
    std::optional<Grid> windows = cut_into_windows(first, bytes);
    for (size_t i = 1; windows && i < job.sources.size(); ++i) {
      const Demand& other = workload_.demands[job.sources[i]];
      const std::optional<Grid> theirs = cut_into_windows(other, bytes);
      if (!theirs || theirs->shape() != windows->shape() || theirs->cell() != windows->cell() ||
          other.table.grid.cell() != first.table.grid.cell())
        return std::nullopt;
    }
    return windows;
  }

  bool add_bands(const Job& job) const {
    if (!allows_windows_ || job.sources.empty()) return false;
    const std::optional<Grid> windows = common_windows(job);
    if (!windows || windows->size() < 2) return false;
    const ChunkTable& table = workload_.demands[job.sources[0]].table;
    const int64_t decoders =
        std::ssize(job.sources) * std::ssize(table.grid.cells_touching(windows->box(0)));
    int64_t memory = decoders * kCodecBytes;
    for (const size_t source : job.sources)
      memory += window_bytes(workload_.demands[source].table, *windows);
    if (memory > schedule_.staging_budget || decoders * schedule_.workers > most_decoders_)
      return false;

    std::map<int64_t, Job> bands;
    for (const auto& [window, tasks] : tasks_by_window(job, *windows)) {
      Job& band = bands[band_of(table, windows->box(window))];
      for (const size_t task : tasks) band.runs.push_back({task});
      band.windows.push_back({window, band.runs.size()});
    }
    for (auto& [first_chunk, band] : bands) {
      band.sources = job.sources;
      band.memory = memory;
      band.longest_step = table.chunk_bytes();
      band.window_grid = *windows;
      for (const size_t source : job.sources) schedule_.routes[source] = Route::kWindow;
      schedule_.jobs.push_back(std::move(band));
    }
    return !bands.empty();
  }

  bool fits(const Demand& demand, int64_t taken) const {
    // A tensor with too few chunks to keep the workers busy leaves room for another beside it.
    const int64_t share = demand.table.grid.size() >= schedule_.workers ? 1 : 2;
    return taken + demand.decoded_bytes() <= schedule_.staging_budget / share;
  }

  int64_t slab_bytes(const Demand& demand, int64_t taken) const {
    const int64_t good = std::ssize(demand.requests) * kGoodShareBytes;
    const int64_t affordable = (schedule_.staging_budget - taken) / schedule_.workers;
    return std::min(demand.table.chunk_bytes(),
                    std::max(kLeastSlabBytes, std::min(good, affordable)));
  }

  void stream(Job& job) const {
    const size_t source = job.sources[0];
    const Demand& demand = workload_.demands[source];
    schedule_.routes[source] = Route::kStream;
    std::vector<std::vector<size_t>> runs;
    int64_t run_bytes = 0;
    for (const std::vector<size_t>& single : job.runs) {
      const Task& task = workload_.tasks[single[0]];
      const auto first = std::find_if(task.reads.begin(), task.reads.end(),
                                      [&](const Read& read) { return read.source == source; });
      if (runs.empty() || demand.starts_chunk(first->request)) {
        runs.emplace_back();
        run_bytes = 0;
      }
      runs.back().push_back(single[0]);
      run_bytes += task.bytes;
      job.longest_step = std::max(job.longest_step, run_bytes);
    }
    job.runs = std::move(runs);
  }

  const Workload& workload_;
  Schedule& schedule_;
  bool allows_windows_;
  int64_t most_decoders_ = std::min<int64_t>(kMaxDecoders, most_open_files() / 2);
};

}  // namespace

void Workload::add_sources(const std::vector<Tensor>& tensors, Notes& notes) {
  for (const Tensor& tensor : tensors) tensor.storage->require_present(notes);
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

// A job starts only when a worker is idle, so no more jobs than workers are ever in flight.
int64_t Schedule::peak_memory() const {
  const int64_t largest = sum_of_largest(jobs, &Job::memory, 1);
  const int64_t together = sum_of_largest(jobs, &Job::memory, workers);
  return read_ahead_bytes + write_buffer_bytes + workers * workspace_bytes +
         std::max(largest, std::min(together, staging_budget));
}

int64_t Schedule::peak_scratch() const { return sum_of_largest(jobs, &Job::scratch, most_spills); }

Schedule make_schedule(const Workload& workload, const Resources& resources, bool allows_windows) {
  Schedule schedule;
  const bool reads_remotely =
      std::any_of(workload.demands.begin(), workload.demands.end(),
                  [](const Demand& each) { return each.table.is_remote(); });
  Resources given = resources;
  given.waits_for_network |= reads_remotely;
  schedule.workspace_bytes = workspace_bytes(workload, reads_remotely);
  schedule.read_ahead_bytes = reads_remotely ? read_ahead_bytes(given.memory) : 0;
  // Workspaces get at most half the budget.
  schedule.workers = static_cast<int>(std::clamp<int64_t>(
      given.memory / 2 / schedule.workspace_bytes, 1, std::max(given.workers(), 1)));
  // A machine that works on a bucket seldom has the disk for more.
  schedule.most_spills = given.waits_for_network ? 1 : schedule.workers;
  schedule.staging_budget = std::max<int64_t>(
      0, given.memory - schedule.read_ahead_bytes - schedule.workers * schedule.workspace_bytes);
  schedule.routes.assign(workload.demands.size(), Route::kDirect);
  schedule.slab_bytes.assign(workload.demands.size(), 0);

  const Router router(workload, schedule, allows_windows);
  std::vector<bool> is_direct;
  is_direct.reserve(workload.demands.size());
  for (const Demand& demand : workload.demands) is_direct.push_back(router.reads_directly(demand));
  for (Job& job : group_tasks(workload, is_direct)) router.route(std::move(job));
  // Long steps go first, so that the end is not one thread decoding alone.
  std::stable_sort(schedule.jobs.begin(), schedule.jobs.end(),
                   [](const Job& a, const Job& b) { return a.longest_step > b.longest_step; });
  return schedule;
}

}  // namespace tensorferry
