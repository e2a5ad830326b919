#include "plan/job_run.h"

#include <algorithm>

#include "plan/rounds.h"
#include "plan/windows.h"

namespace tensorferry {
namespace {

// The kernel lets one thread write to a file at a time.
constexpr int kMostScratchFiles = 8;

// Keeps what follows aligned for any element.
int64_t padded(int64_t bytes) { return ceil_div(bytes, 64) * 64; }

Phase together(std::vector<Phase> phases) {
  int64_t steps = 0;
  for (const Phase& phase : phases) steps += phase.steps;
  return {steps, [phases = std::move(phases)](int64_t step, Workspace& workspace) {
            auto phase = phases.begin();
            for (; step >= phase->steps; ++phase) step -= phase->steps;
            return phase->run(step, workspace);
          }};
}

}  // namespace

JobRun::JobRun(const Workload& workload, const Schedule& schedule, const Job& job,
               const Outlet& outlet, Buffer& memory)
    : workload_(workload), schedule_(schedule), job_(job) {
  if (job.sources.empty()) return;
  if (schedule.routes[job.sources[0]] == Route::kStream) {
    for (const size_t source : job.sources) feeds_[source] = stream_feed(workload.demands[source]);
    return;
  }
  find_needs();
  int64_t held = 0;
  for (const size_t source : job.sources) held += held_bytes(source);
  std::byte* next = memory.resize(held + block_bytes() + waiting_bytes());
  std::byte* block = next + held;
  std::map<size_t, std::vector<Region>> regions = place_regions(outlet, block + block_bytes());

  for (const auto& [source, need] : needs_) {
    const Demand& demand = workload.demands[source];
    if (is_spilled(source)) {
      auto feed = std::make_unique<SpillFeed>(demand, std::move(regions[source]), need.chunks,
                                              block, schedule.slab_bytes[source], schedule.workers);
      unfilled_.push_back(feed.get());
      feeds_[source] = std::move(feed);
    } else {
      auto feed = std::make_unique<SlabFeed>(demand, need.requests, next);
      next += held_bytes(source);
      slab_feeds_[source] = feed.get();
      feeds_[source] = std::move(feed);
    }
  }
}

void JobRun::find_needs() {
  Round round(workload_, job_.sources);
  for (const std::vector<size_t>& run : job_.runs) {
    round.add(run.front());
    for (const Read& read : workload_.tasks[run.front()].reads) {
      if (schedule_.routes[read.source] != Route::kDirect)
        needs_[read.source].requests.push_back(read.request);
    }
  }
  for (size_t i = 0; i < job_.sources.size(); ++i) {
    if (const std::optional<Box>& chunks = round.chunks[i])
      needs_[job_.sources[i]].chunks = *chunks;
  }
}

ChunkParts JobRun::held_of(size_t source, size_t window) const {
  const Grid& chunks = workload_.demands[source].table.grid;
  if (job_.windows.empty()) return {needs_.at(source).chunks, Box::whole(chunks.cell())};
  return parts_of_window(chunks, job_.window_grid, job_.windows[window].number);
}

int64_t JobRun::held_bytes(size_t source) const {
  if (is_spilled(source) || !needs_.contains(source)) return 0;
  return padded(held_of(source, 0).count() * workload_.demands[source].table.element_size);
}

int64_t JobRun::block_bytes() const {
  int64_t bytes = 0;
  for (const size_t source : job_.sources) bytes = std::max(bytes, schedule_.slab_bytes[source]);
  return padded(bytes);
}

// Of the regions that are in memory.
int64_t JobRun::waiting_bytes() const {
  int64_t bytes = 0;
  for (size_t run = 0; job_.scratch == 0 && run < job_.borrows_output.size(); ++run) {
    for (const Read& read : workload_.tasks[job_.runs[run].front()].reads) {
      if (is_spilled(read.source) && !job_.borrows_output[run])
        bytes += workload_.demands[read.source].bytes_of(read.request);
    }
  }
  return bytes;
}

std::map<size_t, std::vector<Region>> JobRun::place_regions(const Outlet& outlet,
                                                            std::byte* memory) {
  std::vector<LentSpace> ends;
  for (int i = 0; job_.scratch > 0 && i < std::min(schedule_.workers, kMostScratchFiles); ++i)
    ends.push_back({&scratch_files_.emplace_back(File::scratch(outlet.scratch_folder)), 0});
  if (ends.empty()) ends.emplace_back();

  std::map<size_t, std::vector<Region>> regions;
  for (size_t run = 0; run < job_.borrows_output.size(); ++run) {
    const size_t task = job_.runs[run].front();
    LentSpace borrowed = job_.borrows_output[run] ? outlet.borrow_output(task) : LentSpace();
    LentSpace& end = job_.borrows_output[run] ? borrowed : ends[run % ends.size()];
    for (const Read& read : workload_.tasks[task].reads) {
      if (!is_spilled(read.source)) continue;
      regions[read.source].push_back({read.request, end.file, end.offset,
                                      end.file == nullptr ? memory + end.offset : nullptr});
      end.offset += workload_.demands[read.source].bytes_of(read.request);
    }
  }
  for (auto& [source, own] : regions) std::ranges::sort(own, {}, &Region::request);
  return regions;
}

Phase JobRun::decode_slabs(size_t window) {
  std::vector<Phase> phases;
  phases.reserve(slab_feeds_.size());
  for (const auto& [source, feed] : slab_feeds_)
    phases.push_back(feed->move_to(held_of(source, window), window + 1 >= job_.windows.size()));
  return together(std::move(phases));
}

std::optional<JobRun::Work> JobRun::next_work() {
  for (; !unfilled_.empty(); unfilled_.pop_front()) {
    if (std::optional<Phase> phase = unfilled_.front()->next_phase())
      return Work{*std::move(phase)};
  }
  if (window_ == std::max<size_t>(job_.windows.size(), 1)) return std::nullopt;
  is_decoded_ = !is_decoded_;
  if (is_decoded_) return Work{decode_slabs(window_)};
  const size_t first = window_ == 0 ? 0 : job_.windows[window_ - 1].end_run;
  const size_t end = job_.windows.empty() ? job_.runs.size() : job_.windows[window_].end_run;
  ++window_;
  return Work{.runs = std::span(job_.runs).subspan(first, end - first)};
}

}  // namespace tensorferry
