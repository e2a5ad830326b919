#include "plan/schedule.h"

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>

namespace tensorferry {
namespace {

// A decoder's window and its input, or a compressor's tables.
constexpr int64_t kCodecBytes = 4 * kMiB;
// Below these, ranges cost more than staging the tensor in memory, or than a second pass.
constexpr int64_t kRunBeatingMemory = 32 * kKiB;
constexpr int64_t kRunBeatingScratch = 4 * kKiB;
// Each slab should give each request this much, or the scratch file is written in crumbs.
constexpr int64_t kGoodShareBytes = 128 * kKiB;
constexpr int64_t kLeastSlabBytes = kMiB;
constexpr int64_t kNeverSpilledBytes = 64 * kKiB;

int64_t sum_of_largest(const std::vector<Job>& jobs, int64_t Job::*field, size_t count) {
  std::vector<int64_t> values;
  values.reserve(jobs.size());
  for (const Job& job : jobs) values.push_back(job.*field);
  std::sort(values.begin(), values.end(), std::greater<>());
  values.resize(std::min(count, values.size()));
  return std::accumulate(values.begin(), values.end(), int64_t{0});
}

int64_t workspace_bytes(const Workload& workload) {
  int64_t largest = 0;
  for (const Task& task : workload.tasks) largest = std::max(largest, task.bytes);
  for (const Demand& demand : workload.demands) {
    for (const Box& request : demand.requests) {
      largest = std::max(largest, request.count() * demand.table.element_size);
    }
  }
  return 3 * largest + kCodecBytes;
}

// Groups of tasks that are linked by the sources that cannot be read directly.
std::vector<Job> group_tasks(const Workload& workload, const std::vector<bool>& is_direct) {
  std::vector<size_t> leader(workload.tasks.size());
  std::iota(leader.begin(), leader.end(), 0);
  const auto find = [&](size_t task) {
    while (leader[task] != task) task = leader[task] = leader[leader[task]];
    return task;
  };
  std::map<size_t, size_t> first_reader;
  for (size_t task = 0; task < leader.size(); ++task) {
    for (const Read& read : workload.tasks[task].reads) {
      if (is_direct[read.source]) continue;
      leader[find(task)] = find(first_reader.emplace(read.source, task).first->second);
    }
  }
  std::vector<Job> jobs;
  std::map<size_t, size_t> job_of;
  for (size_t task = 0; task < leader.size(); ++task) {
    const auto [entry, is_new] = job_of.emplace(find(task), jobs.size());
    if (is_new) jobs.emplace_back();
    jobs[entry->second].runs.push_back({task});
  }
  for (const auto& [source, task] : first_reader)
    jobs[job_of[find(task)]].sources.push_back(source);
  return jobs;
}

class Router {
 public:
  Router(const Workload& workload, Schedule& schedule) : workload_(workload), schedule_(schedule) {}

  bool reads_directly(const Demand& demand) const {
    return demand.suits_direct(fits(demand, 0) ? kRunBeatingMemory : kRunBeatingScratch);
  }

  void route(Job& job) const {
    if (job.sources.size() == 1 && workload_.demands[job.sources[0]].suits_stream()) {
      return stream(job);
    }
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

 private:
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
};

}  // namespace

size_t Workload::add_source(const Tensor& tensor, Notes& notes) {
  tensor.storage->require_present(notes);
  demands.push_back({tensor.storage->chunks(), {}});
  return demands.size() - 1;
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
  return workers * workspace_bytes + std::max(largest, std::min(together, staging_budget));
}

int64_t Schedule::peak_scratch() const { return sum_of_largest(jobs, &Job::scratch, workers); }

Schedule make_schedule(const Workload& workload, const Resources& resources) {
  Schedule schedule;
  schedule.workspace_bytes = workspace_bytes(workload);
  // Workspaces get at most half the budget.
  schedule.workers = static_cast<int>(std::clamp<int64_t>(
      resources.memory / 2 / schedule.workspace_bytes, 1, std::max(resources.threads, 1)));
  schedule.staging_budget =
      std::max<int64_t>(0, resources.memory - schedule.workers * schedule.workspace_bytes);
  schedule.routes.assign(workload.demands.size(), Route::kDirect);
  schedule.slab_bytes.assign(workload.demands.size(), 0);

  const Router router(workload, schedule);
  std::vector<bool> is_direct;
  is_direct.reserve(workload.demands.size());
  for (const Demand& demand : workload.demands) is_direct.push_back(router.reads_directly(demand));
  schedule.jobs = group_tasks(workload, is_direct);
  for (Job& job : schedule.jobs) router.route(job);
  // Long steps go first, so that the end is not one thread decoding alone.
  std::stable_sort(schedule.jobs.begin(), schedule.jobs.end(),
                   [](const Job& a, const Job& b) { return a.longest_step > b.longest_step; });
  return schedule;
}

}  // namespace tensorferry
