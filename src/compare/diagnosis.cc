#include "compare/diagnosis.h"

#include <algorithm>
#include <atomic>
#include <mutex>

#include "base/error.h"
#include "compare/misplacement.h"
#include "kernels/statistics.h"

namespace tensorferry {
namespace {

// Wrong elements in a weight's place leave an error of the order of its own spread. A fine-tune
// does not.
constexpr double kLeastMisplacedError = 0.01;
constexpr const char* kUnexplained = "unexplained";
constexpr size_t kMostSources = 8;
// Tracing a weight to its source puts both in scratch. A misordered MoE has tens of thousands.
constexpr size_t kMostSuspects = 4096;
constexpr int64_t kMostSuspectElements = int64_t{1} << 31;

struct Evidence {
  Statistics subject;
  Statistics reference;
  std::vector<ValueHypothesis> hypotheses;
  std::vector<std::atomic<bool>> refuted;
};

// What the statistics would be after the arithmetic.
Statistics after(Statistics stats, Arithmetic arithmetic) {
  const double constant = arithmetic.constant;
  if (arithmetic.op == Arithmetic::Op::kAdd) {
    stats.squares += constant * (2 * stats.sum + constant * static_cast<double>(stats.count));
    stats.sum += constant * static_cast<double>(stats.count);
  } else if (!arithmetic.is_none()) {
    const double factor = arithmetic.op == Arithmetic::Op::kDivide ? 1 / constant : constant;
    stats.squares *= factor * factor;
    stats.sum *= factor;
  }
  return stats;
}

std::vector<Evidence> gather(const std::vector<Pair>& pairs, const std::vector<Tally>& tallies,
                             const Architecture& architecture, Tiling tiling,
                             const Resources& resources) {
  std::vector<Evidence> all(pairs.size());
  for (size_t i = 0; i < pairs.size(); ++i) {
    if (tallies[i].differing == 0) continue;
    all[i].hypotheses = value_hypotheses(pairs[i], architecture);
    all[i].refuted = std::vector<std::atomic<bool>>(all[i].hypotheses.size());
  }
  std::mutex mutex;
  stream_pairs(pairs, tiling, resources, [&](const PairedRun& run) {
    const Pair& pair = pairs[run.pair];
    Evidence& evidence = all[run.pair];
    for (size_t i = 0; i < evidence.hypotheses.size(); ++i) {
      if (!evidence.refuted[i] && !evidence.hypotheses[i].holds(pair, run))
        evidence.refuted[i] = true;
    }
    if (!is_float(pair.subject.tensor->dtype)) return;
    Statistics ours;
    Statistics theirs;
    ours.add(run.subject, pair.subject.tensor->dtype, run.count);
    theirs.add(run.reference, pair.reference.tensor->dtype, run.count);
    const std::lock_guard lock(mutex);
    evidence.subject.merge(ours);
    evidence.reference.merge(theirs);
  });
  return all;
}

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
  constexpr double kMostRoundings = 4;
  std::vector<std::pair<double, size_t>> close;
  for (size_t source = 0; source < pairs.size(); ++source) {
    if (evidence[source].reference.count != evidence[suspect].subject.count) continue;
    const double roundings = distance(pairs[suspect], evidence[suspect].subject, pairs[source],
                                      evidence[source].reference);
    if (roundings <= kMostRoundings) close.emplace_back(source == suspect ? -1 : roundings, source);
  }
  std::sort(close.begin(), close.end());
  close.resize(std::min(close.size(), kMostSources));
  std::vector<size_t> sources;
  for (const auto& [roundings, source] : close) sources.push_back(source);
  return sources;
}

std::optional<Explanation> explain_in_place(const Pair& pair, const Tally& tally,
                                            const Evidence& evidence) {
  const char* again = "Convert or copy the checkpoint again.";
  if (evidence.subject.count > 0 && evidence.subject.zeros == evidence.subject.count) {
    return Explanation{"all-zero", "is all zeros: it was never filled", again};
  }
  // Among a handful of 16-bit values, some order of roundings fits by chance.
  const bool is_scant =
      size_of(pair.subject.tensor->dtype) == 2 && tally.differing < 8 && pair.count() < 256;
  for (size_t i = 0; i < evidence.hypotheses.size(); ++i) {
    const ValueHypothesis& hypothesis = evidence.hypotheses[i];
    if (!evidence.refuted[i] && !(is_scant && hypothesis.roundings == 0))
      return hypothesis.explanation;
  }
  if (tally.non_finite == tally.differing)
    return Explanation{"non-finite", "is NaN or infinite on one side only", again};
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

std::string describe(const Pair& pair) {
  const std::string name =
      pair.role.empty() ? pair.reference.tensor->name : replace_all(pair.role, "_", " ");
  if (pair.expert >= 0)
    return fmt::format("layer {}, expert {}'s {}", pair.layer, pair.expert, name);
  return pair.layer < 0 ? "the " + name : fmt::format("layer {}'s {}", pair.layer, name);
}

// The role, with `up` read as its gate.
std::string as_gate(const Pair& pair) {
  Strings words = split(pair.role, '_');
  std::replace(words.begin(), words.end(), std::string("up"), std::string("gate"));
  return join(words, "_");
}

Explanation explain_source(const Pair& pair, const Pair& source, bool source_is_intact,
                           bool is_exchange) {
  const std::string holds = "holds " + describe(source);
  if (pair.role == "head" && source.role == "embedding") {
    return {"tied-head", "is a copy of the embedding, but the reference has a head of its own",
            "Convert again with the head untied (logits_via_embedding=false)."};
  }
  if (!source_is_intact && pair.role == source.role && !pair.role.empty()) {
    if (pair.layer != source.layer) {
      return {
          "layer-order", holds,
          "Convert again, ordering layers by number and not as text, and check the scan layout."};
    }
    return {"expert-order", holds, "Convert again, ordering experts by number and not as text."};
  }
  if (is_exchange && pair.layer == source.layer && pair.expert == source.expert &&
      as_gate(pair) == as_gate(source)) {
    return {"gate-up-swapped", holds, "Exchange them: wi_0 is the gate and wi_1 is up."};
  }
  return {"wrong-source", holds, "Convert again, taking each tensor from its own source."};
}

// Whether two weights together hold their references' very values, which no sharing out changes.
bool hold_the_same_together(const Evidence& first, const Evidence& second) {
  Statistics ours = first.subject;
  Statistics theirs = first.reference;
  ours.merge(second.subject);
  theirs.merge(second.reference);
  return ours.checksum == theirs.checksum && ours.largest == theirs.largest &&
         std::abs(ours.squares - theirs.squares) <= 1e-5 * theirs.squares &&
         std::abs(ours.sum - theirs.sum) <= 1e-5 * std::sqrt(theirs.squares);
}

void explain_wrong_splits(const std::vector<Pair>& pairs, const std::vector<Evidence>& evidence,
                          std::map<size_t, Diagnosis>& found) {
  std::map<std::tuple<int64_t, int64_t, std::string>, size_t> halves;
  for (auto& [i, diagnosis] : found) {
    const Pair& pair = pairs[i];
    if (diagnosis.explanation.code != kUnexplained || evidence[i].subject.count == 0) continue;
    const auto [other, is_first] = halves.try_emplace({pair.layer, pair.expert, as_gate(pair)}, i);
    if (is_first || pair.role.empty() ||
        !hold_the_same_together(evidence[i], evidence[other->second]))
      continue;
    diagnosis.explanation = found[other->second].explanation = {
        "gate-up-swapped", "mixes gate and up: their fused tensor was split in the wrong pattern",
        "Convert again. GPT-OSS has gate and up turn by turn, and other families in halves."};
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
  const std::vector<Evidence> evidence = gather(pairs, tallies, architecture, tiling, resources);
  std::map<size_t, Diagnosis> found;
  Suspects suspects;
  int64_t suspect_elements = 0;
  for (size_t i = 0; i < pairs.size(); ++i) {
    if (tallies[i].differing == 0) continue;
    const Statistics expected = after(evidence[i].reference, pairs[i].forth);
    const std::optional<Explanation> in_place = explain_in_place(pairs[i], tallies[i], evidence[i]);
    found[i] = {
        in_place.value_or(Explanation{
            kUnexplained, "differs in a way that no known fault explains",
            "If the model was trained further, that is expected; otherwise convert again."}),
        expected.squares > 0 ? std::sqrt(tallies[i].squared_error / expected.squares) : 1};
    if (in_place || expected.count == 0 ||
        tallies[i].squared_error < kLeastMisplacedError * expected.spread())
      continue;
    if (suspects.size() == kMostSuspects || suspect_elements > kMostSuspectElements) {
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
  explain_wrong_splits(pairs, evidence, found);
  return found;
}

}  // namespace tensorferry
