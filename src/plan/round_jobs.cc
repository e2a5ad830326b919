#include <algorithm>

#include "plan/rounds.h"
#include "plan/spill_feed.h"
#include "plan/task_group.h"
#include "plan/windows.h"
#include "storage/staged_output.h"

namespace tensorferry {
namespace {

constexpr int64_t kNeverSpilledBytes = 64 * kKiB;
constexpr int64_t kLeastBlockBytes = kMiB;
// Each block should give each request this much, or the regions are written in crumbs.
constexpr int64_t kGoodWriteBytes = 256 * kKiB;
// A source with fewer chunks cannot keep many workers busy, so it leaves room for others beside it.
constexpr int64_t kManyChunks = 8;
// One stack of experts is a third of its model, so it may use only this share of the output's size
// as scratch, or the least amount below.
constexpr int64_t kExpertScratchShare = 20;
constexpr int64_t kLeastExpertScratch = kGiB;

// The job for a round, without its needs.
Job job_of_round(const Workload& workload, const TaskGroup& group, const Round& round) {
  Job job = job_of({}, round.tasks);
  job.decoded_bytes = round.decoded_bytes();
  for (size_t i = 0; i < group.sources.size(); ++i) {
    if (!round.chunks[i]) continue;
    job.sources.push_back(group.sources[i]);
    job.longest_step =
        std::max(job.longest_step, workload.demands[group.sources[i]].table.chunk_bytes());
  }
  return job;
}

void count_redecoding(const Scheduling& scheduling, const std::vector<Round>& rounds,
                      int64_t needed) {
  scheduling.schedule.redecoded_bytes += std::max<int64_t>(0, decoded_bytes(rounds) - needed);
}

bool add_memory_jobs(const Scheduling& scheduling, const TaskGroup& group, int64_t needed) {
  const int64_t limit = std::max(scheduling.job_memory, kNeverSpilledBytes);
  const std::vector<Round> rounds =
      cut_into_rounds(scheduling.workload, group.sources, group.tasks, {.decoded_bytes = limit});
  // A second pass costs more than decoding a quarter twice.
  if (decoded_bytes(rounds) > needed + needed / 4 ||
      std::ranges::any_of(rounds, [&](const Round& each) { return each.decoded_bytes() > limit; }))
    return false;
  for (const size_t source : group.sources) scheduling.schedule.routes[source] = Route::kMemory;
  for (const Round& round : rounds) {
    Job& job =
        scheduling.schedule.jobs.emplace_back(job_of_round(scheduling.workload, group, round));
    job.memory = job.decoded_bytes;
  }
  count_redecoding(scheduling, rounds, needed);
  return true;
}

// A tenth is left to others.
int64_t scratch_room_of(const Latitude& latitude) {
  return (latitude.scratch_room ? *latitude.scratch_room : free_scratch_space()) / 10 * 9;
}

// Shares out the memory and the disk for a group that takes two passes.
class Spilling {
 public:
  Spilling(const Scheduling& scheduling, const TaskGroup& group)
      : scheduling_(scheduling),
        group_(group),
        scratch_room_(scratch_room_of(scheduling.latitude)) {
    for (const size_t source : group.sources) {
      const Demand& demand = scheduling.workload.demands[source];
      const int64_t bytes = demand.decoded_bytes();
      const bool is_held =
          bytes <= kNeverSpilledBytes || held_ + bytes <= scheduling.job_memory / 4;
      scheduling.schedule.routes[source] = is_held ? Route::kMemory : Route::kScratch;
      held_ += is_held ? bytes : 0;
      if (is_held || !is_expert_stack(demand)) continue;
      scratch_room_ = std::min(
          scratch_room_,
          std::max(scheduling.workload.task_bytes() / kExpertScratchShare, kLeastExpertScratch));
    }
    const int64_t left = scheduling.job_memory - held_;
    int64_t largest = 0;
    for (const size_t task : group.tasks) largest = std::max(largest, bytes_to_place(task));
    waits_in_memory_ = largest > 0 && scratch_room_ < std::max(largest, left / 2);
    for (const size_t source : group.sources) {
      if (is_spilled(source)) add_block(source, left);
    }
  }

  void add_jobs(int64_t needed) const {
    const int64_t room = waits_in_memory_ ? scheduling_.job_memory - held_ - block_ : scratch_room_;
    const std::vector<Round> rounds =
        cut_into_rounds(scheduling_.workload, group_.sources, group_.tasks,
                        {.spilled_bytes = room,
                         .spilled_by = [this](size_t task) { return bytes_to_place(task); }});
    for (const Round& round : rounds) {
      Job& job =
          scheduling_.schedule.jobs.emplace_back(job_of_round(scheduling_.workload, group_, round));
      job.memory = held_ + block_;
      job.open_files = decoders_;
      for (const size_t task : round.tasks) {
        job.borrows_output.push_back(borrows_output(task));
        (waits_in_memory_ ? job.memory : job.scratch) += bytes_to_place(task);
      }
    }
    count_redecoding(scheduling_, rounds, needed);
  }

 private:
  static bool is_expert_stack(const Demand& demand) {
    return cut_into_windows(demand, demand.largest_request()).has_value();
  }

  bool is_spilled(size_t source) const {
    return scheduling_.schedule.routes[source] == Route::kScratch;
  }

  int64_t spilled_by(size_t task) const {
    int64_t bytes = 0;
    for (const Read& read : scheduling_.workload.tasks[task].reads) {
      if (is_spilled(read.source))
        bytes += scheduling_.workload.demands[read.source].bytes_of(read.request);
    }
    return bytes;
  }

  bool borrows_output(size_t task) const {
    return scheduling_.latitude.borrows_output &&
           scheduling_.workload.tasks[task].input_bytes == 0 &&
           spilled_by(task) <= scheduling_.workload.tasks[task].bytes;
  }

  int64_t bytes_to_place(size_t task) const { return borrows_output(task) ? 0 : spilled_by(task); }

  // The sources take turns with one block.
  void add_block(size_t source, int64_t memory) {
    const Demand& demand = scheduling_.workload.demands[source];
    const int64_t allowed = memory / kManyChunks * std::min(demand.table.grid.size(), kManyChunks);
    // The rest is for the decoders, and for the regions if they are in memory.
    const int64_t most = waits_in_memory_ ? allowed / 4 : allowed - decoder_share_of(allowed);
    const int64_t good = std::max(std::ssize(demand.requests) * kGoodWriteBytes, allowed / 4);
    const int64_t bytes =
        std::min(std::max(std::min(good, most), kLeastBlockBytes), demand.decoded_bytes());
    const int64_t decoders = open_decoders(demand.table, bytes, scheduling_.schedule.workers);
    scheduling_.schedule.slab_bytes[source] = bytes;
    block_ = std::max(
        block_, bytes + std::max(decoder_share_of(bytes), decoders * reader_bytes(demand.table)));
    decoders_ = std::max(decoders_, decoders);
  }

  const Scheduling& scheduling_;
  const TaskGroup& group_;
  int64_t scratch_room_;
  bool waits_in_memory_ = false;
  int64_t held_ = 0;  // The small sources, which stay in memory.
  int64_t block_ = 0;
  int64_t decoders_ = 0;
};

}  // namespace

void add_round_jobs(const Scheduling& scheduling, TaskGroup group) {
  if (!scheduling.latitude.keeps_order)
    sort_by_chunk(scheduling.workload, group.sources, group.tasks);
  Round whole(scheduling.workload, group.sources);
  for (const size_t task : group.tasks) whole.add(task);
  if (!add_memory_jobs(scheduling, group, whole.decoded_bytes()))
    Spilling(scheduling, group).add_jobs(whole.decoded_bytes());
}

}  // namespace tensorferry
