#include "compare/change.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <mutex>

#include "compare/tally.h"
#include "kernels/distances.h"

namespace tensorferry {
namespace {

constexpr int64_t kChangeBlock = 2048;

using ChangeBlock = std::array<float, kChangeBlock>;

// Beside a fold, `compare` takes whatever rounds to a narrower reference for equal, and a small
// step does. A weight that no step has moved is an exact fold, or still has the narrower precision.
bool hides_small_step(const Pair& pair, const ChangeBlock& after, int64_t count,
                      const SquareSums& sums) {
  constexpr double kFoldNoise = 0x1p-22;
  const DType theirs = pair.reference.tensor->dtype;
  if (size_of(pair.subject.tensor->dtype) <= size_of(theirs) || !is_plain_float(theirs) ||
      sums.error <= kFoldNoise * kFoldNoise * sums.size)
    return false;
  ChangeBlock narrowed = after;
  round_through(theirs, narrowed.data(), count);
  return !std::equal(after.begin(), after.begin() + count, narrowed.begin());
}

// Nothing is rounded, so that steps far smaller than the reference's precision still count.
void add_squares(const Pair& pair, const PairedRun& run, Change& change) {
  ChangeBlock after;
  ChangeBlock before;
  widen(run.subject, pair.subject.tensor->dtype, after.data(), run.count);
  cast(run.reference, pair.reference.tensor->dtype, reinterpret_cast<std::byte*>(before.data()),
       DType::kFloat32, run.count, pair.forth);
  const SquareSums sums = sum_squares(after.data(), before.data(), run.count);
  change.squared_change += sums.error;
  change.squared_reference += sums.size;
  if (change.is_frozen && hides_small_step(pair, after, run.count, sums)) change.is_frozen = false;
  for (int64_t i = 0; !std::isfinite(sums.error) && i < run.count; ++i)
    change.non_finite += std::isfinite(after[i]) && std::isfinite(before[i]) ? 0 : 1;
}

Change change_in(const Pair& pair, const PairedRun& run, bool may_be_frozen) {
  const DType ours = pair.subject.tensor->dtype;
  const DType theirs = pair.reference.tensor->dtype;
  Change change{.count = run.count, .is_frozen = may_be_frozen, .is_integer = !is_float(ours)};
  for (int64_t done = 0; done < run.count; done += kChangeBlock) {
    const PairedRun block{.count = std::min(kChangeBlock, run.count - done),
                          .subject = run.subject + done * size_of(ours),
                          .reference = run.reference + done * size_of(theirs)};
    if (change.is_frozen) {
      const Tally tally = tally_run(pair, block);
      change.is_frozen = tally.differing + tally.equal_once_rounded == 0;
    }
    if (!change.is_integer) add_squares(pair, block, change);
  }
  return change;
}

}  // namespace

void Change::merge(const Change& other) {
  count += other.count;
  is_frozen &= other.is_frozen;
  non_finite += other.non_finite;
  is_integer |= other.is_integer;
  squared_change += other.squared_change;
  squared_reference += other.squared_reference;
}

double Change::relative() const {
  if (non_finite > 0) return NAN;
  if (is_frozen) return 0;
  if (is_integer) return NAN;
  return is_from_zero() ? 1 : std::sqrt(squared_change / squared_reference);
}

std::vector<Change> measure_changes(const std::vector<Pair>& pairs, Tiling tiling,
                                    const Resources& resources) {
  std::vector<Change> changes(pairs.size());
  // Judging elements one by one is slow, and one that differs settles it.
  std::vector<std::atomic<bool>> has_moved(pairs.size());
  std::mutex mutex;
  stream_pairs(pairs, tiling, resources, [&](const PairedRun& run) {
    const Change change = change_in(pairs[run.pair], run, !has_moved[run.pair]);
    if (!change.is_frozen) has_moved[run.pair] = true;
    const std::lock_guard lock(mutex);
    changes[run.pair].merge(change);
  });
  // What is left of a frozen weight's difference is the rounding of a cast or a fold.
  for (Change& change : changes) {
    if (change.is_frozen) change.squared_change = 0;
  }
  return changes;
}

}  // namespace tensorferry
