#include "plan/schedule.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "plan/groups.h"
#include "plan/task_group.h"
#include "storage/read_ahead.h"

namespace tensorferry {
namespace {

// A decoder's window and its input, or a compressor's tables.
constexpr int64_t kCodecBytes = 4 * kMiB;
// Below these, ranges cost more than staging the tensor in memory, or than a second pass.
constexpr int64_t kRunBeatingMemory = 32 * kKiB;
constexpr int64_t kRunBeatingScratch = 4 * kKiB;
constexpr int64_t kRunWorthARequest = 512 * kKiB;

int64_t sum_of_largest(const std::vector<Job>& jobs, int64_t Job::*field, size_t count) {
  std::vector<int64_t> values;
  values.reserve(jobs.size());
  for (const Job& job : jobs) values.push_back(job.*field);
  std::sort(values.begin(), values.end(), std::greater<>());
  values.resize(std::min(count, values.size()));
  return std::accumulate(values.begin(), values.end(), int64_t{0});
}

int64_t workspace_bytes(const Workload& workload, bool prefetches) {
  int64_t largest = 0;
  int64_t overlaid = 0;
  int64_t elements = 0;
  int64_t results = 0;
  for (const Task& task : workload.tasks) {
    largest = std::max({largest, task.bytes, task.input_bytes});
    if (task.input_bytes > 0) results = std::max(results, task.bytes);
  }
  for (const Demand& demand : workload.demands) {
    const int64_t bytes = demand.largest_request();
    largest = std::max(largest, bytes);
    const int64_t count = bytes / demand.table.element_size;
    elements = std::max(elements, count);
    if (demand.table.overlay)
      overlaid = std::max(overlaid, demand.table.overlay->working_bytes(count));
  }
  const int64_t steps = workload.averaged_steps;
  const int64_t sums = steps > 1 ? elements * size_of(DType::kFloat32) : 0;
  return (3 + (prefetches ? steps : 0)) * largest + overlaid + sums + results + steps * kCodecBytes;
}

bool reads_directly(const Demand& demand, int64_t job_memory) {
  if (demand.table.is_remote()) return demand.suits_direct(kRunWorthARequest);
  const bool fits = demand.decoded_bytes() <= job_memory;
  return demand.suits_direct(fits ? kRunBeatingMemory : kRunBeatingScratch);
}

// The tasks that read no staged source are the last group.
std::vector<TaskGroup> group_tasks(const Workload& workload, const std::vector<bool>& is_direct) {
  constexpr size_t kNone = SIZE_MAX;
  Groups linked(workload.demands.size());
  std::vector<size_t> staged_source(workload.tasks.size(), kNone);
  for (size_t task = 0; task < staged_source.size(); ++task) {
    for (const Read& read : workload.tasks[task].reads) {
      if (is_direct[read.source]) continue;
      if (staged_source[task] != kNone) linked.link(read.source, staged_source[task]);
      staged_source[task] = read.source;
    }
  }
  std::vector<TaskGroup> groups;
  TaskGroup direct;
  std::vector<size_t> group_of(workload.demands.size(), kNone);
  for (size_t task = 0; task < staged_source.size(); ++task) {
    if (workload.tasks[task].is_left_out) continue;
    if (staged_source[task] == kNone) {
      direct.tasks.push_back(task);
      continue;
    }
    size_t& group = group_of[linked.leader(staged_source[task])];
    if (group == kNone) {
      group = groups.size();
      groups.emplace_back();
    }
    groups[group].tasks.push_back(task);
  }
  for (size_t source = 0; source < workload.demands.size(); ++source) {
    if (const size_t group = group_of[linked.leader(source)]; group != kNone)
      groups[group].sources.push_back(source);
  }
  if (!direct.tasks.empty()) groups.push_back(std::move(direct));
  return groups;
}

// Joins the groups whose tasks lie among each other's, so that the groups follow one another.
std::vector<TaskGroup> in_task_order(std::vector<TaskGroup> groups) {
  if (!groups.empty() && groups.back().sources.empty()) {
    const std::vector<size_t> direct = std::move(groups.back().tasks);
    groups.pop_back();
    for (const size_t task : direct) groups.emplace_back().tasks = {task};
  }
  std::ranges::sort(groups, {}, [](const TaskGroup& group) { return group.tasks.front(); });
  std::vector<TaskGroup> joined;
  size_t end = 0;
  for (const TaskGroup& group : groups) {
    const bool joins =
        !joined.empty() &&
        (group.tasks.front() < end || (group.sources.empty() && joined.back().sources.empty()));
    TaskGroup& whole = joins ? joined.back() : joined.emplace_back();
    whole.tasks.insert(whole.tasks.end(), group.tasks.begin(), group.tasks.end());
    whole.sources.insert(whole.sources.end(), group.sources.begin(), group.sources.end());
    end = std::max(end, group.tasks.back());
  }
  for (TaskGroup& group : joined) {
    std::ranges::sort(group.tasks);
    std::ranges::sort(group.sources);
  }
  return joined;
}

// The steps of an average are decoded side by side, if each task reads from all of them.
bool suits_stream(const Workload& workload, const TaskGroup& group) {
  const auto is_in_order = [&](size_t source) {
    const Demand& demand = workload.demands[source];
    return demand.suits_stream() &&
           (group.sources.size() == 1 || demand.requests.size() == group.tasks.size());
  };
  return (group.sources.size() == 1 || std::ssize(group.sources) == workload.averaged_steps) &&
         std::ranges::all_of(group.sources, is_in_order);
}

// One run for each chunk, whose decoder passes from task to task.
void add_stream_job(const Scheduling& scheduling, const TaskGroup& group) {
  for (const size_t source : group.sources) scheduling.schedule.routes[source] = Route::kStream;
  Job job{group.sources};
  int64_t run_bytes = 0;
  for (const size_t number : group.tasks) {
    const Task& task = scheduling.workload.tasks[number];
    const auto starts_afresh = [&](size_t source) {
      const auto first = std::ranges::find(task.reads, source, &Read::source);
      return first != task.reads.end() &&
             scheduling.workload.demands[source].starts_stream(first->request);
    };
    if (job.runs.empty() || std::ranges::all_of(group.sources, starts_afresh)) {
      job.runs.emplace_back();
      run_bytes = 0;
    }
    job.runs.back().push_back(number);
    run_bytes += task.bytes;
    job.longest_step = std::max(job.longest_step, run_bytes);
  }
  scheduling.schedule.jobs.push_back(std::move(job));
}

// Takes the first route that suits, since each costs more than the one before.
void add_jobs(const Scheduling& scheduling, TaskGroup group) {
  if (group.sources.empty()) return scheduling.schedule.jobs.push_back(job_of({}, group.tasks));
  if (suits_stream(scheduling.workload, group)) return add_stream_job(scheduling, group);
  if (!scheduling.latitude.keeps_order && add_window_jobs(scheduling, group)) return;
  add_round_jobs(scheduling, std::move(group));
}

}  // namespace

Job job_of(const std::vector<size_t>& sources, const std::vector<size_t>& tasks) {
  Job job{sources};
  job.runs.reserve(tasks.size());
  for (const size_t task : tasks) job.runs.push_back({task});
  return job;
}

// No more jobs than workers are ever in flight.
int64_t Schedule::peak_memory() const {
  const int64_t largest = sum_of_largest(jobs, &Job::memory, 1);
  const int64_t together = sum_of_largest(jobs, &Job::memory, workers);
  return plan_bytes + read_ahead_bytes + write_buffer_bytes + workers * workspace_bytes +
         std::max(largest, std::min(together, staging_budget));
}

int64_t Schedule::peak_scratch() const { return sum_of_largest(jobs, &Job::scratch, most_spills); }

int64_t memory_for_workers(const Schedule& schedule, int workers) {
  return 2 * schedule.workspace_bytes * workers;
}

Schedule make_schedule(const Workload& workload, const Resources& resources,
                       const Latitude& latitude) {
  Schedule schedule;
  const bool reads_remotely = workload.reads_remotely();
  Resources given = resources;
  given.waits_for_network |= reads_remotely;
  schedule.workspace_bytes = workspace_bytes(workload, reads_remotely);
  schedule.read_ahead_bytes = reads_remotely ? read_ahead_bytes(given.memory) : 0;
  schedule.workers = static_cast<int>(std::clamp<int64_t>(
      given.memory / memory_for_workers(schedule, 1), 1, std::max(given.workers(), 1)));
  const auto left_beside = [&](int64_t workspaces) {
    return std::max<int64_t>(0, given.memory - schedule.read_ahead_bytes - workspaces);
  };
  schedule.staging_budget = left_beside(schedule.workers * schedule.workspace_bytes);
  schedule.routes.assign(workload.demands.size(), Route::kDirect);
  schedule.slab_bytes.assign(workload.demands.size(), 0);

  // Routes count only on the memory that any number of workers would leave, so that more threads
  // never need more disk.
  const Scheduling scheduling{workload, latitude,
                              left_beside(std::max(given.memory / 2, schedule.workspace_bytes)),
                              schedule};
  std::vector<bool> is_direct;
  is_direct.reserve(workload.demands.size());
  for (const Demand& demand : workload.demands)
    is_direct.push_back(reads_directly(demand, scheduling.job_memory));
  std::vector<TaskGroup> groups = group_tasks(workload, is_direct);
  if (latitude.keeps_whole_order) groups = in_task_order(std::move(groups));
  for (TaskGroup& group : groups) add_jobs(scheduling, std::move(group));
  if (latitude.keeps_whole_order) return schedule;
  // Long steps go first, so that the end is not one thread decoding alone.
  std::stable_sort(schedule.jobs.begin(), schedule.jobs.end(),
                   [](const Job& a, const Job& b) { return a.longest_step > b.longest_step; });
  return schedule;
}

}  // namespace tensorferry
