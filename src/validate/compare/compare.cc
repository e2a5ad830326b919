#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "compare/computed_faults.h"
#include "compare/diagnosis.h"
#include "compare/quantized_copy.h"
#include "kernels/statistics.h"
#include "validate/checks.h"
#include "validate/compare/pairing.h"

namespace tensorferry {
namespace {

size_t vocabulary_axis(const Pair& pair) { return pair.role == Role::kHead ? 1 : 0; }

// The statistics of the subject's rows [first, end) of an embedding or head.
Statistics rows_of(Pair pair, int64_t first, int64_t end, const Resources& resources) {
  const size_t axis = vocabulary_axis(pair);
  pair.block[axis] = end - first;
  for (size_t k = 0; k < 2; ++k) {
    if (pair.subject.placement.axes[k][0] == axis) pair.subject.placement.origin[k] = first;
  }
  pair.reference = pair.subject;
  Statistics stats;
  stream_pairs({pair}, Tiling::kOutputOrder, {resources.memory, 1, {}}, [&](const PairedRun& run) {
    stats.add(run.subject, pair.subject.tensor->dtype, run.count);
  });
  return stats;
}

// Whether the zeros of an embedding or head are just its last rows: tokens taken for padding.
bool ends_in_lost_rows(const Pair& pair, const Tally& tally, const Resources& resources) {
  const int64_t rows = pair.block[vocabulary_axis(pair)];
  const int64_t lost = ceil_div(tally.differing, pair.inputs);
  if (lost >= rows || tally.zero_in_subject != tally.differing ||
      tally.differing * 10 < lost * pair.inputs * 9)
    return false;
  const Statistics tail = rows_of(pair, rows - lost, rows, resources);
  return tail.zeros == tail.count;
}

void check_padding(const Subject& subject, const Pair& pair, const Resources& resources,
                   CheckResult& result) {
  const int64_t tokens = pair.block[vocabulary_axis(pair)];
  const int64_t rows = subject.known.model.form.vocab_rows;
  if (subject.tree().side == Side::kHf || rows == tokens) return;
  const Statistics padding = rows_of(pair, tokens, rows, resources);
  if (padding.zeros == padding.count) return;
  Finding& finding =
      result.error("vocab-padding",
                   fmt::format("the {} rows of padding in the {} are not zeros", rows - tokens,
                               pair.role.label()),
                   "If the model was trained further, that is expected; otherwise convert again.");
  finding.tensor = pair.subject.tensor->name;
  finding.role = pair.role.row();
  // An export of a trained model rightly leaves them behind.
  finding.severity = Severity::kWarning;
}

Finding describe(const Pair& pair, const Tally& tally, const Diagnosis& diagnosis) {
  const Explanation& explanation = diagnosis.explanation;
  const std::string name = pair.role.is_empty() ? pair.subject.tensor->name : pair.role.label();
  std::string what = fmt::format("{} {}", name, explanation.text);
  if (!explanation.headline.empty()) what = fmt::format("{} ({})", explanation.headline, what);
  std::string size = fmt::format("{} of {} elements differ", format_grouped(tally.differing),
                                 format_grouped(pair.count()));
  if (tally.largest_error > 0) {
    size += fmt::format(", by up to {:.3g}; relative error {:.3g}", tally.largest_error,
                        diagnosis.relative_error);
  }
  if (tally.non_finite > 0 && tally.non_finite < tally.differing)
    size += fmt::format("; NaN or infinite on one side in {}", format_grouped(tally.non_finite));
  Finding finding{explanation.is_harmless ? Severity::kWarning : Severity::kError,
                  explanation.code,
                  fmt::format("{}{}. {}", place_text(pair.layer, pair.expert), what, size),
                  explanation.fix,
                  pair.subject.tensor->name,
                  pair.layer,
                  pair.role.row()};
  finding.facts = {{"reference_tensor", pair.reference.tensor->name},
                   {"elements", pair.count()},
                   {"differing", tally.differing},
                   {"max_abs_error", tally.largest_error},
                   {"relative_error", diagnosis.relative_error}};
  if (tally.non_finite > 0) finding.facts["non_finite"] = tally.non_finite;
  if (pair.expert >= 0) finding.facts["expert"] = pair.expert;
  return finding;
}

// Two weights that changed places differ by a chance amount, which should not shuffle the list.
bool is_misordering(const Finding& finding) {
  return is_one_of(finding.code, {"layer-order", "expert-order", "gate-up-swapped"});
}

void add_largest_first(std::vector<Finding> findings, CheckResult& result) {
  constexpr double kSameSize = 0.5;
  std::vector<double> sizes;
  for (const Finding& finding : findings) sizes.push_back(finding.size().value_or(0));
  std::vector<size_t> order(findings.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](size_t a, size_t b) { return sizes[a] > sizes[b]; });
  for (auto first = order.begin(); first != order.end();) {
    const std::string& code = findings[*first].code;
    const auto end = std::find_if(first + 1, order.end(), [&](size_t i) {
      return !is_misordering(findings[i]) || findings[i].code != code ||
             sizes[i] < kSameSize * sizes[*first];
    });
    std::sort(first, end);
    first = end;
  }
  for (const size_t i : order) result.findings.push_back(std::move(findings[i]));
}

// Training moves several weights, each in many of its elements, and leaves most of them near where
// they were. No known fault may explain any of it.
bool looks_like_training(const std::vector<Pair>& pairs, const std::vector<Tally>& tallies,
                         const std::map<size_t, Diagnosis>& diagnoses) {
  constexpr double kFarthest = 0.5;
  constexpr double kNearest = 1e-6;   // Nearer than this is the rounding of float32.
  constexpr int64_t kSparsest = 100;  // In bfloat16, a small step moves only the small elements.
  size_t near = 0;
  size_t far = 0;
  for (const auto& [i, diagnosis] : diagnoses) {
    const Tally& tally = tallies[i];
    if (tally.non_finite > 0) return false;
    // Biases and LoRA factors start at zero.
    if (tally.zero_in_reference == tally.differing) continue;
    if (diagnosis.explanation.code != kUnexplained && !diagnosis.explanation.is_harmless)
      return false;
    if (diagnosis.explanation.is_harmless || tally.differing * kSparsest < pairs[i].count() ||
        diagnosis.relative_error < kNearest)
      continue;
    ++(diagnosis.relative_error < kFarthest ? near : far);
  }
  return near > 1 && near > far;
}

// The numbers of the pairs, in the order in which stacked tensors hold them.
std::vector<size_t> in_stored_order(const std::vector<Pair>& pairs) {
  const auto place = [&](size_t number) {
    const Pair& pair = pairs[number];
    const bool is_larger =
        element_count(pair.subject.tensor->shape) >= element_count(pair.reference.tensor->shape);
    const Pair::End& end = is_larger ? pair.subject : pair.reference;
    return std::tie(end.tensor->name, end.placement.origin);
  };
  std::vector<size_t> order(pairs.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](size_t a, size_t b) { return place(a) < place(b); });
  return order;
}

void compare_pairs(const Subject& subject, const Subject& reference, const std::vector<Pair>& pairs,
                   const Resources& resources, const Tallies* known, CheckResult& result) {
  const Tiling tiling = tiling_for(subject);
  std::vector<Tally> tallies(pairs.size());
  if (known == nullptr) {
    tallies = tally_with_rounding(pairs, tiling, resources);
  } else {
    for (const auto& [number, tally] : *known) tallies.at(number) = tally;
  }
  const Architecture& architecture =
      (subject.tree().side == Side::kHf ? subject : reference).architecture();
  std::map<size_t, Diagnosis> diagnoses = diagnose(pairs, tallies, architecture, tiling, resources);
  diagnose_computed(pairs, tallies, tiling, resources, diagnoses);
  diagnose_blocks(pairs, tallies, tiling, resources, diagnoses);
  const bool is_training = !result.failed() && looks_like_training(pairs, tallies, diagnoses);
  int64_t elements = 0;
  int64_t rounded = 0;
  std::vector<Finding> measured;
  for (size_t i = 0; i < pairs.size(); ++i) {
    const Pair& pair = pairs[i];
    elements += pair.count();
    rounded += tallies[i].equal_once_rounded > 0 ? 1 : 0;
    const bool is_vocabulary = pair.role.is_vocabulary();
    if (is_vocabulary) check_padding(subject, pair, resources, result);
    const auto found = diagnoses.find(i);
    if (pair.expert <= 0 || found != diagnoses.end()) {
      result.cells.push_back({pair.role.row(), pair.layer,
                              found == diagnoses.end() ? 0 : found->second.relative_error});
    }
    if (found == diagnoses.end()) continue;
    Explanation& explanation = found->second.explanation;
    if (pair.role == Role::kTiedHead) {
      explanation = {"tied-head",
                     "is a stale copy: it differs from the embedding that it is tied to",
                     "Remove the head, and tie it to the embedding."};
    } else if (is_vocabulary && ends_in_lost_rows(pair, tallies[i], resources)) {
      explanation = {"vocab-padding",
                     "has zeros in its last rows, where the reference has real tokens",
                     "Convert again, padding only after the last token."};
    }
    if (is_training && explanation.code == kUnexplained) {
      explanation.fix =
          "If the model was trained further, `tensorferry diff --changes` shows how far each "
          "weight "
          "moved. Otherwise convert again.";
    }
    measured.push_back(describe(pair, tallies[i], found->second));
  }
  add_largest_first(std::move(measured), result);
  if (rounded > 0 && diagnoses.empty()) {
    result.warning("rounded-reference",
                   fmt::format("{} are equal only at the reference's lower precision",
                               count_of(rounded, "weight")),
                   "That is expected if the reference was cast or quantised from this checkpoint.");
  }
  result.facts = {{"weights", std::ssize(pairs)},
                  {"elements", elements},
                  {"weights_differing", std::ssize(diagnoses)}};
  result.summary =
      diagnoses.empty()
          ? fmt::format("{} elements in {} are equal", format_count(elements),
                        count_of(pairs.size(), "weight"))
          : fmt::format("{} of {} differ", diagnoses.size(), count_of(pairs.size(), "weight"));
  if (const auto copies = std::ranges::count_if(pairs, is_quantized_copy); copies > 0) {
    result.facts["weights_quantized"] = int64_t{copies};
    if (diagnoses.empty())
      result.summary += fmt::format(", {} of them within the rounding of their codes", copies);
  }
  if (is_training) result.summary += ", as after training (see `tensorferry diff --changes`)";
}

}  // namespace

std::optional<Tallies> tally_portion(const Subject& subject, const Subject& reference,
                                     const Resources& resources, Portion portion) {
  CheckResult unused;
  std::deque<Tensor> twins;
  const std::vector<Pair> pairs = with_single_rounding(pair_up(subject, reference, unused), twins);
  const std::vector<size_t> numbers =
      portion.of(in_stored_order(pairs), [&](size_t number) { return pairs[number].count(); });
  std::vector<Pair> own;
  own.reserve(numbers.size());
  for (const size_t number : numbers) own.push_back(pairs[number]);
  try {
    const std::vector<Tally> tallies = tally_with_rounding(own, tiling_for(subject), resources);
    Tallies found;
    for (size_t i = 0; i < own.size(); ++i) {
      if (tallies[i].differing + tallies[i].equal_once_rounded > 0) found[numbers[i]] = tallies[i];
    }
    return found;
  } catch (const DamageError&) {
    return std::nullopt;
  }
}

CheckResult check_compare(const Subject& subject, const Subject& reference,
                          const Resources& resources, const Tallies* known) {
  CheckResult result;
  std::deque<Tensor> twins;
  const std::vector<Pair> pairs = with_single_rounding(pair_up(subject, reference, result), twins);
  if (pairs.empty() && !result.failed())
    return CheckResult::skip("there are no elements to compare");
  try {
    compare_pairs(subject, reference, pairs, resources, known, result);
  } catch (const DamageError& error) {
    result.summary = "stopped at damaged data";
    result.error("damaged", error.problem(), "Copy the checkpoint again, or use an earlier step.");
  }
  return result;
}

}  // namespace tensorferry
