#include "compare/computed_faults.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <mutex>

#include "base/error.h"
#include "formats/quantized/quantized.h"
#include "lora/merge.h"

namespace tensorferry {
namespace {

constexpr const char* kMergeAgain =
    "Merge again with alpha / rank, in MaxText's layout; `tensorferry convert` does.";

bool is_computed(const Tensor& tensor) { return merged_scale(tensor) || quantized_parts(tensor); }

const Tensor& computed_end(const Pair& pair) {
  return is_computed(*pair.reference.tensor) ? *pair.reference.tensor : *pair.subject.tensor;
}

// One way to compute a pair's weight, and how near that comes to the other side.
struct Guess {
  size_t pair = 0;
  Tensor tensor;
  Explanation explanation;
  double floor = 0;  // Errors up to this size are rounding, however small the value.
  // A guess that comes no nearer than the right way does explains nothing.
  double error_to_beat = INFINITY;
  bool holds = true;
  double squared_error = 0;
  double squares = 0;
};

void measure(const Pair& pair, const PairedRun& run, double roundoff, Guess& guess) {
  constexpr int64_t kBlock = 1024;
  const DType ours = pair.subject.tensor->dtype;
  const DType theirs = pair.reference.tensor->dtype;
  std::array<float, kBlock> actual{};
  std::array<float, kBlock> expected{};
  for (int64_t done = 0; done < run.count; done += kBlock) {
    const int64_t count = std::min(kBlock, run.count - done);
    widen(run.subject + done * size_of(ours), ours, actual.data(), count);
    widen(run.reference + done * size_of(theirs), theirs, expected.data(), count);
    round_through(DType::kFloat32, expected.data(), count, pair.forth);
    for (int64_t i = 0; i < count; ++i) {
      const double error = std::abs(static_cast<double>(actual[i]) - expected[i]);
      guess.holds &= error <= 3 * roundoff * std::abs(expected[i]) + guess.floor;
      guess.squared_error += error * error;
      guess.squares += static_cast<double>(actual[i]) * actual[i];
    }
  }
}

double roundoff_in(const Pair& pair) {
  // Many converters dequantise to bfloat16, whatever they then save.
  if (quantized_parts(computed_end(pair))) return roundoff_of(DType::kBFloat16);
  return std::max({roundoff_of(pair.subject.tensor->dtype),
                   roundoff_of(pair.reference.tensor->dtype), 0x1p-20});
}

// Tries them all in one pass.
void try_guesses(const std::vector<Pair>& pairs, Tiling tiling, const Resources& resources,
                 std::vector<Guess>& guesses) {
  std::vector<Pair> trials;
  std::vector<double> roundoffs;
  for (const Guess& guess : guesses) {
    Pair& trial = trials.emplace_back(pairs[guess.pair]);
    roundoffs.push_back(roundoff_in(trial));
    (is_computed(*trial.reference.tensor) ? trial.reference : trial.subject).tensor = &guess.tensor;
  }
  std::mutex mutex;
  stream_pairs(trials, tiling, resources, [&](const PairedRun& run) {
    Guess& guess = guesses[run.pair];
    Guess part{.floor = guess.floor};
    measure(trials[run.pair], run, roundoffs[run.pair], part);
    const std::lock_guard lock(mutex);
    guess.holds &= part.holds;
    guess.squared_error += part.squared_error;
    guess.squares += part.squares;
  });
}

void add_misreadings(size_t pair, const Tally& tally, const Tensor& tensor, Quantized parts,
                     std::vector<Guess>& all) {
  const auto add = [&](Misreading misreading, const char* code, const char* text) {
    parts.misreading = misreading;
    all.push_back({pair,
                   dequantized(tensor.name, parts),
                   {code, text, "Dequantise again from the original; `tensorferry convert` does."},
                   0,
                   tally.squared_error / 2});
  };
  add(Misreading::kNoScales, "quantisation-scales", "was read without its scales");
  add(Misreading::kInvertedScales, "quantisation-scales",
      "was divided by its scales, and should be multiplied");
  if (parts.coding != Coding::kFp8) {
    add(Misreading::kHighHalfFirst, "quantisation-packing",
        "was unpacked with the high half of each byte first");
    if (parts.coding != Coding::kInt4) return;
  }
  add(Misreading::kTransposedScales, "quantisation-blocks", "was read with its scales transposed");
  add(Misreading::kEvenBlocks, "quantisation-blocks",
      "was cut into equal blocks, where only the last should be smaller");
}

// The squared error is a parabola in the scale, and `probes` are at 0, 1 and 2 times the right one.
void add_merges(const Pair& pair, const Guess* probes, std::vector<Guess>& all, Diagnosis& found) {
  const double none = probes[0].squared_error;
  const double update = (none - 2 * probes[1].squared_error + probes[2].squared_error) / 2;
  const double strength = (none - probes[1].squared_error + update) / (2 * update);
  const double typical = std::sqrt(probes[0].squares / static_cast<double>(pair.count()));
  const Tensor& tensor = computed_end(pair);
  const double scale = merged_scale(tensor).value_or(0);
  const auto add = [&](double times, Explanation explanation) {
    // A sum is rounded at the size of its terms, even where they cancel.
    const double floor = typical * std::max(roundoff_in(pair) / 2, 0x1p-16);
    const double to_beat = explanation.is_harmless ? INFINITY : 0.9 * probes[1].squared_error;
    all.push_back({probes[0].pair, unrounded(merged_with_scale(tensor, times * scale)),
                   std::move(explanation), floor, to_beat});
  };
  const bool is_reference = &tensor == pair.reference.tensor;
  const std::string whose = is_reference ? "" : "differs because the reference ";
  constexpr double kNear = 0.02;
  if (std::abs(strength) < kNear || probes[0].squared_error == 0) {
    add(0, {"lora-not-merged", whose + "is the base weight, without its LoRA update", kMergeAgain});
  } else if (!(std::abs(strength - 1) >= kNear)) {
    add(1, {"precision-loss", "differs only by the rounding of the LoRA merge",
            "That is expected if another tool merged it.", true});
  } else {
    add(strength,
        {"lora-scale",
         fmt::format("{}was merged with a LoRA scale of {:.3g}, and alpha / rank is {:.3g}", whose,
                     strength * scale, scale),
         kMergeAgain});
  }
  // No reordering changes the update's size, and each takes it far from its own direction. Another
  // step of the same adapter stays near.
  constexpr double kMaxOverlap = 0.75;
  if (found.explanation.code == kUnexplained && std::abs(none / update - 1) < kNear &&
      strength < kMaxOverlap) {
    found.explanation = {
        "lora-axes", whose + "has a LoRA update of the right size in the wrong order", kMergeAgain};
  }
}

}  // namespace

std::vector<Pair> with_single_rounding(std::vector<Pair> pairs, std::deque<Tensor>& keep) {
  std::map<const Tensor*, const Tensor*> twins;
  for (Pair& pair : pairs) {
    const bool is_verbatim = pair.is_verbatim();
    for (const Tensor** tensor : {&pair.subject.tensor, &pair.reference.tensor}) {
      if (is_verbatim || !is_computed(**tensor)) continue;
      const Tensor*& twin = twins[*tensor];
      if (twin == nullptr) twin = &keep.emplace_back(unrounded(**tensor));
      *tensor = twin;
    }
  }
  return pairs;
}

void diagnose_computed(const std::vector<Pair>& pairs, const std::vector<Tally>& tallies,
                       Tiling tiling, const Resources& resources,
                       std::map<size_t, Diagnosis>& found) {
  std::vector<Guess> probes;
  std::vector<Guess> guesses;
  for (size_t i = 0; i < pairs.size(); ++i) {
    if (tallies[i].differing == 0) continue;
    const Tensor& tensor = computed_end(pairs[i]);
    if (const auto parts = quantized_parts(tensor))
      add_misreadings(i, tallies[i], tensor, *parts, guesses);
    const std::optional<double> scale = merged_scale(tensor);
    for (int times = 0; scale && times < 3; ++times) {
      probes.push_back({i, unrounded(merged_with_scale(tensor, times * *scale))});
    }
  }
  try_guesses(pairs, tiling, resources, probes);
  for (size_t i = 0; i < probes.size(); i += 3) {
    add_merges(pairs[probes[i].pair], &probes[i], guesses, found.at(probes[i].pair));
  }
  try_guesses(pairs, tiling, resources, guesses);
  for (const Guess& guess : guesses) {
    if (guess.holds && guess.squared_error < guess.error_to_beat) {
      found.at(guess.pair).explanation = guess.explanation;
    }
  }
}

}  // namespace tensorferry
