#include "plan/rounds.h"

#include <algorithm>

#include "plan/chunk_parts.h"

namespace tensorferry {
namespace {

// A smaller round is not worth the wait at its end.
constexpr int64_t kLeastRoundBytes = 16 * kMiB;

void grow(std::optional<Box>& chunks, const std::optional<Box>& by) {
  if (by && chunks != by) chunks = chunks ? enclose(*chunks, *by) : *by;
}

std::vector<Round> fill_rounds(const Workload& workload, const std::vector<size_t>& sources,
                               const std::vector<size_t>& tasks, const RoundLimits& limits,
                               bool cuts_between_chunks) {
  std::vector<Round> rounds;
  int64_t spilled = 0;
  for (const size_t task : tasks) {
    Round alone(workload, sources);
    alone.add(task);
    const int64_t own = limits.spilled_by ? limits.spilled_by(task) : 0;
    const auto joins = [&](const Round& round) {
      if (own > 0 && own > limits.spilled_bytes - spilled) return false;
      if (round.decoded_bytes_with(alone) > limits.decoded_bytes) return false;
      return !cuts_between_chunks || round.shares_chunks_with(alone) ||
             round.decoded_bytes() < kLeastRoundBytes;
    };
    if (!rounds.empty() && joins(rounds.back())) {
      rounds.back().add(alone);
      spilled += own;
    } else {
      rounds.push_back(std::move(alone));
      spilled = own;
    }
  }
  return rounds;
}

}  // namespace

void Round::add(size_t task) {
  tasks.push_back(task);
  for (const Read& read : workload_->tasks[task].reads) {
    const auto found = std::ranges::lower_bound(*sources_, read.source);
    if (found == sources_->end() || *found != read.source) continue;
    const Shape& cell = workload_->demands[read.source].table.grid.cell();
    grow(chunks[found - sources_->begin()], chunks_touching(cell, workload_->box_of(read)));
  }
}

void Round::add(const Round& other) {
  tasks.insert(tasks.end(), other.tasks.begin(), other.tasks.end());
  for (size_t i = 0; i < chunks.size(); ++i) grow(chunks[i], other.chunks[i]);
}

int64_t Round::decoded_bytes() const { return decoded_bytes_with(*this); }

int64_t Round::decoded_bytes_with(const Round& other) const {
  int64_t bytes = 0;
  for (size_t i = 0; i < chunks.size(); ++i) {
    const std::optional<Box>& own = chunks[i] ? chunks[i] : other.chunks[i];
    if (!own) continue;
    const std::optional<Box>& theirs = other.chunks[i];
    const int64_t count = !theirs || theirs == own ? own->count() : enclose(*own, *theirs).count();
    bytes += count * workload_->demands[(*sources_)[i]].table.chunk_bytes();
  }
  return bytes;
}

bool Round::shares_chunks_with(const Round& other) const {
  for (size_t i = 0; i < chunks.size(); ++i) {
    if (chunks[i] && other.chunks[i] && overlaps(*chunks[i], *other.chunks[i])) return true;
  }
  return false;
}

void sort_by_chunk(const Workload& workload, const std::vector<size_t>& sources,
                   std::vector<size_t>& tasks) {
  const size_t largest = *std::ranges::max_element(
      sources, {}, [&](size_t source) { return workload.demands[source].decoded_bytes(); });
  const Grid& grid = workload.demands[largest].table.grid;
  std::vector<std::pair<int64_t, size_t>> keyed;
  int64_t first_chunk = 0;
  for (const size_t task : tasks) {
    const std::vector<Read>& reads = workload.tasks[task].reads;
    // A task that reads only other sources stays beside its neighbour.
    if (const auto read = std::ranges::find(reads, largest, &Read::source); read != reads.end())
      first_chunk = grid.number(chunks_touching(grid.cell(), workload.box_of(*read)).start);
    keyed.emplace_back(first_chunk, task);
  }
  std::ranges::sort(keyed);
  for (size_t i = 0; i < tasks.size(); ++i) tasks[i] = keyed[i].second;
}

std::vector<Round> cut_into_rounds(const Workload& workload, const std::vector<size_t>& sources,
                                   const std::vector<size_t>& tasks, const RoundLimits& limits) {
  std::vector<Round> small = fill_rounds(workload, sources, tasks, limits, true);
  if (small.size() == 1) return small;
  std::vector<Round> full = fill_rounds(workload, sources, tasks, limits, false);
  return decoded_bytes(small) <= decoded_bytes(full) ? std::move(small) : std::move(full);
}

int64_t decoded_bytes(const std::vector<Round>& rounds) {
  int64_t bytes = 0;
  for (const Round& round : rounds) bytes += round.decoded_bytes();
  return bytes;
}

}  // namespace tensorferry
