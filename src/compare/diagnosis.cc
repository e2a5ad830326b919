#include "compare/diagnosis.h"

#include <algorithm>

#include "base/error.h"
#include "compare/evidence.h"
#include "compare/misplacement.h"

namespace tensorferry {
namespace {

// Wrong elements in a weight's place leave an error of the order of its own spread. A fine-tune
// does not.
constexpr double kLeastMisplacedError = 0.01;
constexpr size_t kMaxSources = 8;
// Tracing a weight to its source puts both in scratch. A misordered MoE has tens of thousands.
constexpr size_t kMaxSuspects = 4096;
constexpr int64_t kMaxSuspectElements = int64_t{1} << 31;

// How far the suspect's sums are from what the source's values would give, in roundings.
double distance(const Pair& suspect, const Statistics& actual, const Pair& source,
                const Statistics& original) {
  const double roundoff = std::max({roundoff_of(suspect.subject.tensor->dtype),
                                    roundoff_of(source.reference.tensor->dtype), 1e-6});
  double nearest = INFINITY;
  for (const Arithmetic& fold : {suspect.forth, source.forth, Arithmetic{}}) {
    const Statistics expected = after(original, fold);
    const bool offsets =
        fold.op == Arithmetic::Op::kAdd || suspect.round_trip.to_maxtext.op == Arithmetic::Op::kAdd;
    const double scale = expected.squares + (offsets ? static_cast<double>(expected.count) : 0);
    nearest = std::min(nearest, std::max(std::abs(actual.squares - expected.squares) / scale,
                                         std::abs(actual.sum - expected.sum) /
                                             (std::sqrt(scale) + std::abs(expected.sum))));
  }
  return nearest / roundoff;
}

// The reference weights with the same sums as the suspect's, which no reordering changes.
std::vector<size_t> possible_sources(const std::vector<Pair>& pairs,
                                     const std::vector<Evidence>& evidence, size_t suspect) {
  constexpr double kMaxRoundings = 4;
  std::vector<std::pair<double, size_t>> close;
  for (size_t source = 0; source < pairs.size(); ++source) {
    if (evidence[source].reference.count != evidence[suspect].subject.count) continue;
    const double roundings = distance(pairs[suspect], evidence[suspect].subject, pairs[source],
                                      evidence[source].reference);
    if (roundings <= kMaxRoundings) close.emplace_back(source == suspect ? -1 : roundings, source);
  }
  std::sort(close.begin(), close.end());
  close.resize(std::min(close.size(), kMaxSources));
  std::vector<size_t> sources;
  for (const auto& [roundings, source] : close) sources.push_back(source);
  return sources;
}

std::optional<Explanation> explain_in_place(const Pair& pair, const Tally& tally,
                                            const Evidence& evidence) {
  const char* again = "Convert or copy the checkpoint again.";
  const bool is_telling = tally.differing >= telling_differences(pair);
  if (is_telling && evidence.subject.count > 0 && evidence.subject.zeros == evidence.subject.count)
    return Explanation{"all-zero", "is all zeros: it was never filled", again};
  for (size_t i = 0; i < evidence.hypotheses.size(); ++i) {
    const ValueHypothesis& hypothesis = evidence.hypotheses[i];
    if (evidence.refuted[i] || tally.differing < hypothesis.least_differing) continue;
    if (hypothesis.mistake.is_none() || evidence.exceeds_rounding) return hypothesis.explanation;
  }
  if (tally.non_finite == tally.differing)
    return Explanation{"non-finite", "is NaN or infinite on one side only", again};
  if (!is_telling) return std::nullopt;
  if (tally.zero_in_subject == tally.differing) {
    return Explanation{"all-zero", "has zeros in place of some values, as after a lost chunk",
                       again};
  }
  if (tally.zero_in_reference == tally.differing) {
    return Explanation{"all-zero", "has values where the reference has zeros",
                       "Check the reference."};
  }
  return std::nullopt;
}

// The squared error that is left if the mistake was made, as a share of what it would explain.
double left_after(Arithmetic mistake, const Pair& pair, const Tally& tally,
                  const Evidence& evidence) {
  const Statistics& actual = evidence.subject;
  const Statistics expected = after(evidence.reference, pair.forth);
  const double constant = mistake.constant;
  if (mistake.op == Arithmetic::Op::kAdd) {
    const double left = tally.squared_error - 2 * constant * (actual.sum - expected.sum) +
                        constant * constant * static_cast<double>(actual.count);
    // Any two vectors that are nearly constant lie some offset apart, so the pattern must match.
    return std::abs(left) / std::min(tally.squared_error, std::abs(actual.spread()));
  }
  const double factor = constant * std::sqrt(expected.squares / evidence.reference.squares);
  const double left = actual.squares - 2 * factor * evidence.products +
                      factor * factor * evidence.reference.squares;
  return std::abs(left) / std::min(tally.squared_error, actual.squares);
}

// Training moves every element a little, and a wrong scale or offset still stands out from that.
std::optional<Explanation> explain_beside_training(const Pair& pair, const Tally& tally,
                                                   const Evidence& evidence) {
  if (!evidence.exceeds_rounding || tally.non_finite > 0 ||
      tally.differing < 2 * kTellingDifferences)
    return std::nullopt;
  double least = 0.01;
  std::optional<Explanation> best;
  for (const ValueHypothesis& hypothesis : evidence.hypotheses) {
    if (hypothesis.mistake.is_none()) continue;
    if (const double left = left_after(hypothesis.mistake, pair, tally, evidence); left < least) {
      least = left;
      best = hypothesis.explanation;
    }
  }
  if (best) best->text += ". It has far smaller changes too, as from training";
  return best;
}

// Whether finding these values elsewhere would say where they came from.
bool may_be_misplaced(const Pair& pair, const Tally& tally, const Evidence& evidence) {
  const Statistics expected = after(evidence.reference, pair.forth);
  // All norms start out as the same constant.
  const bool is_constant = evidence.subject.spread() <= 1e-9 * evidence.subject.squares;
  return expected.count > 0 && !is_constant && tally.differing >= telling_differences(pair) &&
         (evidence.exceeds_rounding || pair.is_verbatim()) &&
         tally.squared_error >= kLeastMisplacedError * expected.spread();
}

std::string describe(const Pair& pair) {
  const std::string name = pair.role.is_empty() ? pair.reference.tensor->name : pair.role.label();
  if (pair.expert >= 0)
    return fmt::format("layer {}, expert {}'s {}", pair.layer, pair.expert, name);
  return pair.layer < 0 ? "the " + name : fmt::format("layer {}'s {}", pair.layer, name);
}

Explanation explain_source(const Pair& pair, const Pair& source, bool source_is_intact,
                           bool is_exchange) {
  const std::string holds = "holds " + describe(source);
  if (pair.role == Role::kHead && source.role == Role::kEmbedding) {
    return {"tied-head", "is a copy of the embedding, but the reference has a head of its own",
            "Convert again with the head untied (logits_via_embedding=false)."};
  }
  if (!source_is_intact && pair.role == source.role && !pair.role.is_empty()) {
    if (pair.layer != source.layer) {
      return {
          "layer-order", holds,
          "Convert again, ordering layers by number and not as text, and check the scan layout."};
    }
    return {"expert-order", holds, "Convert again, ordering experts by number and not as text."};
  }
  if (is_exchange && pair.layer == source.layer && pair.expert == source.expert &&
      pair.role.as_gate() == source.role.as_gate()) {
    return {"gate-up-swapped", holds, "Exchange them: wi_0 is the gate and wi_1 is up.", false,
            "gate and up are swapped"};
  }
  return {"wrong-source", holds, "Convert again, taking each tensor from its own source."};
}

// Whether two weights together hold their references' very values, and neither does alone.
bool trade_values(const Evidence& first, const Evidence& second) {
  return first.subject_hash != first.reference_hash &&
         first.subject_hash + second.subject_hash == first.reference_hash + second.reference_hash;
}

void explain_wrong_splits(const std::vector<Pair>& pairs, const std::vector<Tally>& tallies,
                          const std::vector<Evidence>& evidence,
                          std::map<size_t, Diagnosis>& found) {
  std::map<std::tuple<int64_t, int64_t, Role>, size_t> halves;
  for (auto& [i, diagnosis] : found) {
    const Pair& pair = pairs[i];
    // Any wrong pattern moves a large share of both.
    const int64_t many = std::max(kTellingDifferences, pair.count() / 4);
    if (diagnosis.explanation.code != kUnexplained || tallies[i].differing < many) continue;
    const auto [other, is_first] =
        halves.try_emplace({pair.layer, pair.expert, pair.role.as_gate()}, i);
    if (is_first || pair.role.is_empty() || !trade_values(evidence[i], evidence[other->second]))
      continue;
    diagnosis.explanation = found[other->second].explanation = {
        "gate-up-swapped", "mixes gate and up: their fused tensor was split in the wrong pattern",
        "Convert again. GPT-OSS interleaves gate and up, and other families store them in halves."};
  }
}

}  // namespace

std::map<size_t, Diagnosis> diagnose(const std::vector<Pair>& pairs,
                                     const std::vector<Tally>& tallies,
                                     const Architecture& architecture, Tiling tiling,
                                     const Resources& resources) {
  if (std::all_of(tallies.begin(), tallies.end(),
                  [](const Tally& tally) { return tally.differing == 0; }))
    return {};
  const std::vector<Evidence> evidence =
      gather_evidence(pairs, tallies, architecture, tiling, resources);
  std::map<size_t, Diagnosis> found;
  Suspects suspects;
  int64_t suspect_elements = 0;
  for (size_t i = 0; i < pairs.size(); ++i) {
    if (tallies[i].differing == 0) continue;
    const Statistics expected = after(evidence[i].reference, pairs[i].forth);
    std::optional<Explanation> in_place = explain_in_place(pairs[i], tallies[i], evidence[i]);
    if (!in_place) in_place = explain_beside_training(pairs[i], tallies[i], evidence[i]);
    found[i] = {
        in_place.value_or(Explanation{
            kUnexplained, "differs in a way that no known fault explains",
            "If the model was trained further, that is expected; otherwise convert again."}),
        expected.squares > 0 ? std::sqrt(tallies[i].squared_error / expected.squares) : 1};
    if (in_place || !may_be_misplaced(pairs[i], tallies[i], evidence[i])) continue;
    if (suspects.size() == kMaxSuspects || suspect_elements > kMaxSuspectElements) {
      found[i].explanation = {kUnexplained,
                              "differs, and was not traced to its source, as too many others were",
                              "Mend the faults that are named, and compare again."};
    } else if (std::vector<size_t> sources = possible_sources(pairs, evidence, i);
               !sources.empty()) {
      suspects[i] = std::move(sources);
      suspect_elements += pairs[i].count();
    }
  }
  const std::map<size_t, Misplacement> misplaced = find_misplacements(pairs, suspects, resources);
  for (const auto& [i, misplacement] : misplaced) {
    const size_t source = misplacement.source;
    const bool is_exchange = misplaced.contains(source) && misplaced.at(source).source == i;
    found[i].explanation =
        source == i
            ? misplacement.arrangement
            : explain_source(pairs[i], pairs[source], tallies[source].differing == 0, is_exchange);
  }
  explain_wrong_splits(pairs, tallies, evidence, found);
  return found;
}

}  // namespace tensorferry
