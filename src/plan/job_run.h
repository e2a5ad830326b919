#pragma once

#include <deque>
#include <map>
#include <span>

#include "plan/spill_feed.h"
#include "plan/workload.h"
#include "storage/lent_space.h"

namespace tensorferry {

// What a run needs to know of the place that it works towards.
struct Outlet {
  Path scratch_folder;
  // The place of a task's output. Needed only if the schedule may borrow it.
  std::function<LentSpace(size_t task)> borrow_output;
};

// The feeds of a job that is in flight, and the order in which they are filled and read.
class JobRun {
 public:
  // Either steps that stage, or runs of tasks.
  struct Work {
    Phase staging;
    std::span<const std::vector<size_t>> runs;
  };

  // Resizes `memory` to what it needs.
  JobRun(const Workload& workload, const Schedule& schedule, const Job& job, const Outlet& outlet,
         Buffer& memory);

  // Each must be done before the next is asked for. Nothing once the job is.
  std::optional<Work> next_work();
  Feed& feed(size_t source) const { return *feeds_.at(source); }

 private:
  // The requests that the job reads of one source, and the box of their chunks.
  struct Need {
    std::vector<size_t> requests;
    Box chunks;
  };

  bool is_spilled(size_t source) const { return schedule_.routes[source] == Route::kScratch; }
  void find_needs();
  ChunkParts held_of(size_t source, size_t window) const;
  int64_t held_bytes(size_t source) const;
  int64_t block_bytes() const;
  int64_t waiting_bytes() const;
  std::map<size_t, std::vector<Region>> place_regions(const Outlet& outlet, std::byte* memory);
  Phase decode_slabs(size_t window);

  const Workload& workload_;
  const Schedule& schedule_;
  const Job& job_;
  std::map<size_t, Need> needs_;
  std::deque<File> scratch_files_;
  std::map<size_t, std::unique_ptr<Feed>> feeds_;
  std::map<size_t, SlabFeed*> slab_feeds_;
  std::deque<SpillFeed*> unfilled_;
  size_t window_ = 0;  // A job without windows counts as one.
  bool is_decoded_ = false;
};

}  // namespace tensorferry
