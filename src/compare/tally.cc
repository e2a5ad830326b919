#include "compare/tally.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <mutex>

namespace tensorferry {
namespace {

constexpr int64_t kBlock = 2048;
using Floats = std::array<float, kBlock>;

bool same(float a, float b) { return a == b || (std::isnan(a) && std::isnan(b)); }

void count_unequal_bytes(const std::byte* a, const std::byte* b, int64_t count, int64_t size,
                         Tally& tally) {
  for (int64_t i = 0; i < count; ++i)
    tally.differing += std::memcmp(a + i * size, b + i * size, size) == 0 ? 0 : 1;
}

Floats changed(Floats values, int64_t count, DType dtype, Arithmetic arithmetic) {
  if (is_plain_float(dtype)) round_through(dtype, values.data(), count, arithmetic);
  return values;
}

struct Bounds {
  Floats low;
  Floats high;

  bool hold(int64_t i, float value) const { return low[i] <= value && value <= high[i]; }
};

// A fold is only good to float32's last bits: converters multiply or divide, and a trip there and
// back rounds twice. These are the stored values that the ends of that range round to.
Bounds bounds_of(const Floats& values, int64_t count, DType dtype, Arithmetic arithmetic,
                 bool offsets) {
  const Floats exact = changed(values, count, DType::kFloat32, arithmetic);
  Bounds bounds{exact, exact};
  for (int64_t i = 0; i < count; ++i) {
    const float slack =
        std::isfinite(exact[i]) ? 0x1p-22F * (std::abs(exact[i]) + (offsets ? 1 : 0)) : 0;
    bounds.low[i] -= slack;
    bounds.high[i] += slack;
  }
  return {changed(bounds.low, count, dtype, {}), changed(bounds.high, count, dtype, {})};
}

void note_difference(float actual, float expected, float reference, Tally& tally) {
  ++tally.differing;
  tally.zero_in_subject += actual == 0 ? 1 : 0;
  tally.zero_in_reference += reference == 0 ? 1 : 0;
  const double error = std::abs(static_cast<double>(actual) - expected);
  if (!std::isfinite(error)) {
    ++tally.non_finite;
    return;
  }
  tally.squared_error += error * error;
  tally.largest_error = std::max(tally.largest_error, error);
}

void judge_elements(const Pair& pair, const std::byte* subject, const std::byte* reference,
                    int64_t count, Tally& tally) {
  const DType ours = pair.subject.tensor->dtype;
  const DType theirs = pair.reference.tensor->dtype;
  Floats actual;
  Floats original;
  widen(subject, ours, actual.data(), count);
  widen(reference, theirs, original.data(), count);
  const Floats expected = changed(original, count, ours, pair.forth);
  const Floats undone = changed(actual, count, theirs, pair.back);

  const Fold& trip = pair.round_trip;
  const bool travels = !trip.to_maxtext.is_none();
  const auto travelled = [&](const Floats& values, DType dtype) {
    return travels
               ? changed(changed(values, count, dtype, trip.to_maxtext), count, dtype, trip.to_hf)
               : values;
  };
  const Floats there_and_back = travelled(original, travels ? ours : theirs);
  const Floats back_and_there = travelled(actual, travels ? theirs : ours);

  const bool folds = travels || !pair.forth.is_none();
  const bool offsets =
      pair.forth.op == Arithmetic::Op::kAdd || trip.to_maxtext.op == Arithmetic::Op::kAdd;
  const Bounds forwards =
      folds ? bounds_of(original, count, ours, pair.forth, offsets) : Bounds{expected, expected};
  const Bounds backwards =
      folds ? bounds_of(actual, count, theirs, pair.back, offsets) : Bounds{undone, undone};
  for (int64_t i = 0; i < count; ++i) {
    if (same(actual[i], expected[i]) || forwards.hold(i, actual[i])) continue;
    if (travels && (same(actual[i], there_and_back[i]) || same(original[i], back_and_there[i])))
      continue;
    if (backwards.hold(i, original[i])) {
      tally.equal_once_rounded += folds ? 0 : 1;
    } else {
      note_difference(actual[i], expected[i], original[i], tally);
    }
  }
}

}  // namespace

Tally tally_run(const Pair& pair, const PairedRun& run) {
  const DType ours = pair.subject.tensor->dtype;
  const DType theirs = pair.reference.tensor->dtype;
  const int64_t size = size_of(ours);
  const bool verbatim = ours == theirs && pair.forth.is_none();
  Tally tally;
  if (verbatim && std::memcmp(run.subject, run.reference, run.count * size) == 0) return tally;
  if (verbatim && (!is_float(ours) || ours == DType::kFloat64)) {
    count_unequal_bytes(run.subject, run.reference, run.count, size, tally);
    return tally;
  }
  std::array<std::byte, kBlock * sizeof(double)> expected;
  for (int64_t done = 0; done < run.count; done += kBlock) {
    const int64_t count = std::min(kBlock, run.count - done);
    const std::byte* subject = run.subject + done * size;
    const std::byte* reference = run.reference + done * size_of(theirs);
    if (is_plain_float(ours)) {
      cast(reference, theirs, expected.data(), ours, count, pair.forth);
      if (std::memcmp(subject, expected.data(), count * size) == 0) continue;
    }
    judge_elements(pair, subject, reference, count, tally);
  }
  return tally;
}

void Tally::merge(const Tally& other) {
  differing += other.differing;
  equal_once_rounded += other.equal_once_rounded;
  zero_in_subject += other.zero_in_subject;
  zero_in_reference += other.zero_in_reference;
  non_finite += other.non_finite;
  squared_error += other.squared_error;
  largest_error = std::max(largest_error, other.largest_error);
}

std::vector<Tally> tally_pairs(const std::vector<Pair>& pairs, Tiling tiling,
                               const Resources& resources) {
  std::vector<Tally> tallies(pairs.size());
  std::mutex mutex;
  stream_pairs(pairs, tiling, resources, [&](const PairedRun& run) {
    const Tally tally = tally_run(pairs[run.pair], run);
    if (tally.differing + tally.equal_once_rounded == 0) return;
    const std::lock_guard lock(mutex);
    tallies[run.pair].merge(tally);
  });
  return tallies;
}

}  // namespace tensorferry
