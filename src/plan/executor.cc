#include "plan/executor.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>

#include "base/interrupt.h"
#include "base/notice.h"
#include "base/threads.h"
#include "plan/job_budget.h"
#include "storage/read_ahead.h"

namespace tensorferry {
namespace {

class Executor {
 public:
  Executor(const Workload& workload, const Schedule& schedule, const Outlet& outlet,
           const ProgressCallback& progress, const std::function<void(TaskContext&)>& run)
      : workload_(workload),
        schedule_(schedule),
        outlet_(outlet),
        progress_(progress),
        run_(run),
        direct_feeds_(workload.demands.size()),
        budget_(schedule),
        states_(schedule.jobs.size()),
        task_bytes_(workload.task_bytes()),
        total_work_(task_bytes_) {
    for (size_t source = 0; source < direct_feeds_.size(); ++source) {
      if (schedule.routes[source] == Route::kDirect)
        direct_feeds_[source] = direct_feed(workload.demands[source]);
    }
    for (const Job& job : schedule.jobs) total_work_ += job.decoded_bytes;
  }

  void work(int worker) {
    Workspace workspace;
    try {
      while (const std::optional<Step> step = next_step()) {
        JobState& state = states_[step->job];
        if (!step->tasks.empty()) {
          run_task(*step, worker, workspace);
        } else if (state.run) {
          const int64_t bytes = state.staging.run(step->number, workspace);
          lead_of_tasks_ -= bytes;
          advance(bytes);
        } else {
          state.run = std::make_unique<JobRun>(workload_, schedule_, schedule_.jobs[step->job],
                                               outlet_, *state.memory);
        }
        if (--state.unfinished == 0) queue_next_work(step->job);
      }
    } catch (const Cancelled&) {
      // Another worker has the error to report.
    } catch (...) {
      const std::lock_guard lock(mutex_);
      failed_ = true;
      changed_.notify_all();
      throw;
    }
  }

 private:
  struct Cancelled {};

  // The first of the tasks that are left of a run, or else a step of staging. A job's first step
  // opens it.
  struct Step {
    size_t job = 0;
    std::span<const size_t> tasks;
    int64_t number = 0;
  };

  struct JobState {
    std::atomic<int64_t> unfinished = 1;  // Steps of the present work.
    std::unique_ptr<Buffer> memory;
    std::unique_ptr<JobRun> run;
    Phase staging;
  };

  // The earliest job goes first, so that the others fill only its pauses and hold little meanwhile.
  std::optional<Step> next_staging() {
    if (!next_steps_.empty()) {
      auto& [job, next] = *next_steps_.begin();
      const Step step{job, {}, next++};
      if (next == states_[job].staging.steps) next_steps_.erase(next_steps_.begin());
      return step;
    }
    const std::optional<size_t> job = budget_.start_job();
    if (!job) return std::nullopt;
    states_[*job].memory = budget_.take_memory(*job);
    return Step{*job};
  }

  // Tasks feed the disk and give memory back. Staging keeps pace with them, byte for byte, so that
  // the disk does not wait for the next job to be decoded.
  std::optional<Step> next_step() {
    std::unique_lock lock(mutex_);
    while (!failed_) {
      if (tasks_.empty() || lead_of_tasks_ > 0) {
        if (std::optional<Step> step = next_staging()) return step;
      }
      if (!tasks_.empty()) {
        const Step step = tasks_.front();
        tasks_.pop_front();
        lead_of_tasks_ = workload_.tasks[step.tasks.front()].bytes;
        return step;
      }
      if (budget_.is_done()) break;
      changed_.wait(lock);
    }
    return std::nullopt;
  }

  // No other thread is at work on the job, so only the queues need the lock.
  void queue_next_work(size_t job) {
    JobState& state = states_[job];
    while (std::optional<JobRun::Work> work = state.run->next_work()) {
      state.staging = std::move(work->staging);
      int64_t steps = state.staging.steps;
      for (const std::vector<size_t>& run : work->runs) steps += std::ssize(run);
      if (steps == 0) continue;
      state.unfinished = steps;
      const std::lock_guard lock(mutex_);
      if (state.staging.steps > 0) next_steps_[job] = 0;
      for (const std::vector<size_t>& run : work->runs) tasks_.push_back({job, run});
      changed_.notify_all();
      return;
    }
    // Giving back a large file is slow, so others go on meanwhile.
    state.run.reset();
    const std::lock_guard lock(mutex_);
    budget_.end_job(job, std::move(state.memory));
    changed_.notify_all();
  }

  std::vector<Extent> remote_extents(const Task& task) const {
    std::vector<Extent> extents;
    if (schedule_.read_ahead_bytes == 0) return extents;
    for (const Read& read : task.reads) {
      if (schedule_.routes[read.source] != Route::kDirect) continue;
      const ChunkTable& table = workload_.demands[read.source].table;
      const Box& request = workload_.box_of(read);
      for (const int64_t chunk : table.grid.cells_touching(request))
        add_extents_of(table, chunk, intersect(table.grid.box(chunk), request), extents);
    }
    return extents;
  }

  void queue_first(size_t job, std::span<const size_t> tasks) {
    if (tasks.empty()) return;
    const std::lock_guard lock(mutex_);
    tasks_.push_front({job, tasks});
    changed_.notify_one();
  }

  // The run's next task is queued as soon as this one has read from its stream, so that only the
  // decoding is left to one thread.
  void run_task(const Step& step, int worker, Workspace& workspace) {
    const Task& task = workload_.tasks[step.tasks.front()];
    const Prefetch fetched(remote_extents(task));
    auto staged_reads = std::ranges::count_if(
        task.reads, [&](const Read& read) { return !direct_feeds_[read.source]; });
    std::span<const size_t> rest = step.tasks.subspan(1);
    const auto read = [&](size_t index) {
      const auto [source, request] = task.reads[index];
      if (direct_feeds_[source]) return direct_feeds_[source]->read(request, workspace);
      View view = states_[step.job].run->feed(source).read(request, workspace);
      if (--staged_reads == 0) queue_first(step.job, std::exchange(rest, {}));
      return view;
    };
    TaskContext context{step.tasks.front(), worker, workspace, read};
    run_(context);
    queue_first(step.job, rest);
    advance(task.bytes);
  }

  void advance(int64_t bytes) {
    throw_if_interrupted();
    if (failed_) throw Cancelled();
    if (!progress_ || (bytes == 0 && total_work_ > 0)) return;
    const std::lock_guard lock(progress_mutex_);
    work_done_ += bytes;
    // Staging counts as progress, but the user is told in bytes of output.
    const double fraction =
        static_cast<double>(work_done_) / static_cast<double>(std::max<int64_t>(total_work_, 1));
    progress_(static_cast<int64_t>(fraction * static_cast<double>(task_bytes_)), task_bytes_);
  }

  const Workload& workload_;
  const Schedule& schedule_;
  const Outlet& outlet_;
  const ProgressCallback& progress_;
  const std::function<void(TaskContext&)>& run_;
  std::vector<std::unique_ptr<Feed>> direct_feeds_;  // By source.

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Step> tasks_;
  std::map<size_t, int64_t> next_steps_;  // Of the jobs that have staging to hand out.
  std::atomic<int64_t> lead_of_tasks_ = 0;
  JobBudget budget_;
  std::vector<JobState> states_;
  std::atomic<bool> failed_ = false;

  std::mutex progress_mutex_;
  int64_t task_bytes_;
  int64_t total_work_;
  int64_t work_done_ = 0;
};

}  // namespace

void execute(const Workload& workload, const Schedule& schedule, const Outlet& outlet,
             const ProgressCallback& progress, const std::function<void(TaskContext&)>& run) {
  if (schedule.redecoded_bytes > workload.task_bytes() / 2) {
    give_notice(
        fmt::format("this will be slow: {} is decoded again, to keep within the memory and the "
                    "scratch space in {}. Raise --memory to go faster.",
                    format_bytes(schedule.redecoded_bytes), outlet.scratch_folder.string()));
  }
  Executor executor(workload, schedule, outlet, progress, run);
  run_threads(schedule.workers, [&](int worker) { executor.work(worker); });
}

}  // namespace tensorferry
