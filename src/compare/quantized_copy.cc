#include "compare/quantized_copy.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "compare/rounding.h"

namespace tensorferry {
namespace {

Pair reversed(Pair pair) {
  std::swap(pair.subject, pair.reference);
  std::swap(pair.forth, pair.back);
  return pair;
}

// How many of the weight's elements share a scale. Where the two sides agree on this and on their
// coding, one should have the other's codes.
int64_t block_size_of(const Pair& pair, const Pair::End& end) {
  const Box own = end.placement.bounds(pair.block, Box::whole(pair.block));
  return pair.count() / blocks_of(own, as_quantized(*end.tensor)->scales().block).count();
}

bool has_only_quantized_reference(const Pair& pair) {
  return as_quantized(*pair.reference.tensor) != nullptr &&
         as_quantized(*pair.subject.tensor) == nullptr &&
         is_plain_float(pair.subject.tensor->dtype);
}

// Rounding moves three elements in four by more than bfloat16 would.
bool fills_its_rounding(const Pair& pair, const RoundingCounts& counts) {
  return counts.beyond == 0 && counts.off_grid * 4 > pair.count();
}

std::vector<Pair> chosen(const std::vector<Pair>& pairs, const std::vector<size_t>& numbers) {
  std::vector<Pair> some;
  some.reserve(numbers.size());
  for (const size_t number : numbers) some.push_back(pairs[number]);
  return some;
}

void allow_quantized_references(const std::vector<Pair>& pairs, Tiling tiling,
                                const Resources& resources, std::vector<Tally>& tallies) {
  std::vector<size_t> numbers;
  std::vector<Pair> copies;
  for (size_t i = 0; i < pairs.size(); ++i) {
    if (tallies[i].differing * 4 <= pairs[i].count() || !has_only_quantized_reference(pairs[i]))
      continue;
    numbers.push_back(i);
    copies.push_back(reversed(pairs[i]));
  }
  const std::vector<Rounding> roundings = measure_roundings(copies, tiling, resources);
  for (size_t i = 0; i < numbers.size(); ++i) {
    Tally& tally = tallies[numbers[i]];
    if (fills_its_rounding(copies[i], roundings[i].counts))
      tally = {.equal_once_rounded = tally.differing};
  }
}

std::string format_ranges(const Box& box) {
  Strings ranges;
  for (size_t axis = 0; axis < box.rank(); ++axis) {
    ranges.push_back(box.size[axis] == 1 ? std::to_string(box.start[axis])
                                         : fmt::format("{}:{}", box.start[axis], box.end(axis)));
  }
  return "[" + join(ranges, ", ") + "]";
}

// Whether the block's values are a multiple of the original's, as nearly as its codes allow.
bool has_wrong_scale(const BlockSums& sums, Coding coding) {
  constexpr int64_t kFewestElements = 4;
  constexpr double kLeastMistake = 0.01;
  if (sums.count < kFewestElements || sums.squares == 0) return false;
  // The relative error of rounding, and how far that strays by chance among so few elements.
  const double chance = 1 / std::sqrt(sums.count);
  const double noise = (coding == Coding::kFp8 ? 0.03 : 0.18) * (1 + 3 * chance);
  const double left = 1 - sums.products * sums.products / (sums.squares * sums.original_squares);
  // One wrong code hardly changes the block as a whole.
  const double factor = sums.products / sums.original_squares;
  return left < noise * noise && std::abs(factor - 1) > kLeastMistake + noise * chance;
}

std::optional<Explanation> explain_blocks(const Pair& pair, const Rounding& rounding) {
  if (rounding.first_wrong.empty()) return std::nullopt;
  const BlockScales scales = as_quantized(*pair.subject.tensor)->scales();
  const int64_t wrong = std::ranges::count(rounding.is_wrong, true);
  const std::string share = fmt::format("{} of its {}", wrong, count_of(rounding.blocks, "block"));
  const BlockSums& first = rounding.first_wrong.begin()->second;
  const std::string place = format_ranges(first.elements);
  const char* fix = "Quantise again from the original; `tensorferry convert --quantize` does.";
  if (rounding.coarseness > 0) {
    return Explanation{
        "quantisation-scales",
        fmt::format("has too large a scale in {}, first for the elements {}. One in {} is "
                    "{:.3g} times what the largest element needs, so values are lost",
                    share, place, scales.tensor.name, rounding.coarseness),
        fix};
  }
  const auto is_of_scale = [&](const auto& entry) {
    return has_wrong_scale(entry.second, scales.coding);
  };
  if (std::ranges::all_of(rounding.first_wrong, is_of_scale)) {
    return Explanation{
        "quantisation-scales",
        fmt::format("has a wrong scale in {}. In {}, that of the elements {} is {:.3g} times the "
                    "right one",
                    share, scales.tensor.name, place, first.products / first.original_squares),
        fix};
  }
  // With nearly everything wrong, it is another weight.
  if (wrong == rounding.blocks && rounding.counts.beyond * 2 > pair.count()) return std::nullopt;
  return Explanation{"quantisation-blocks",
                     fmt::format("is beyond the rounding of {} in {}, first in the elements {}",
                                 name_of(scales.coding), share, place),
                     fix};
}

}  // namespace

bool is_quantized_copy(const Pair& pair) {
  const QuantizedStorage* ours = as_quantized(*pair.subject.tensor);
  if (ours == nullptr || !is_plain_float(pair.reference.tensor->dtype)) return false;
  const QuantizedStorage* theirs = as_quantized(*pair.reference.tensor);
  return theirs == nullptr || !pair.forth.is_none() ||
         ours->scales().coding != theirs->scales().coding ||
         block_size_of(pair, pair.subject) != block_size_of(pair, pair.reference);
}

bool has_quantized_copy(const Pair& pair, const Resources& resources) {
  return has_only_quantized_reference(pair) &&
         fills_its_rounding(pair, measure_roundings({reversed(pair)}, Tiling::kOutputOrder,
                                                    {resources.memory, resources.threads})[0]
                                      .counts);
}

std::vector<Tally> tally_with_rounding(const std::vector<Pair>& pairs, Tiling tiling,
                                       const Resources& resources) {
  std::vector<size_t> copies;
  std::vector<size_t> exact;
  for (size_t i = 0; i < pairs.size(); ++i)
    (is_quantized_copy(pairs[i]) ? copies : exact).push_back(i);
  if (copies.empty()) {
    std::vector<Tally> tallies = tally_pairs(pairs, tiling, resources);
    allow_quantized_references(pairs, tiling, resources, tallies);
    return tallies;
  }
  const std::vector<Rounding> roundings =
      measure_roundings(chosen(pairs, copies), tiling, resources);
  std::map<size_t, int64_t> beyond;
  for (size_t i = 0; i < copies.size(); ++i) {
    if (roundings[i].counts.beyond == 0) continue;
    beyond[copies[i]] = roundings[i].counts.beyond;
    exact.push_back(copies[i]);
  }
  std::vector<Tally> tallies(pairs.size());
  const std::vector<Tally> found = tally_pairs(chosen(pairs, exact), tiling, resources);
  for (size_t i = 0; i < exact.size(); ++i) tallies[exact[i]] = found[i];
  for (const auto& [number, count] : beyond) tallies[number].differing = count;
  return tallies;
}

void diagnose_blocks(const std::vector<Pair>& pairs, const std::vector<Tally>& tallies,
                     Tiling tiling, const Resources& resources,
                     std::map<size_t, Diagnosis>& found) {
  std::vector<size_t> numbers;
  for (const auto& [i, diagnosis] : found) {
    const Explanation& known = diagnosis.explanation;
    // Other faults of whole weights keep their names.
    const bool is_named = is_one_of(known.code, {"all-zero", "non-finite", "gate-up-swapped",
                                                 "layer-order", "expert-order", "wrong-source"}) ||
                          known.code.starts_with("quantisation");
    if (tallies[i].differing > 0 && !is_named &&
        as_quantized(*pairs[i].subject.tensor) != nullptr &&
        is_plain_float(pairs[i].reference.tensor->dtype))
      numbers.push_back(i);
  }
  const std::vector<Rounding> roundings =
      measure_roundings(chosen(pairs, numbers), tiling, resources);
  for (size_t i = 0; i < numbers.size(); ++i) {
    Explanation& known = found.at(numbers[i]).explanation;
    if (const auto explanation = explain_blocks(pairs[numbers[i]], roundings[i])) {
      known = *explanation;
    } else if (is_quantized_copy(pairs[numbers[i]])) {
      known.is_harmless = false;
    }
  }
}

}  // namespace tensorferry
