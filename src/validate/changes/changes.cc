#include "validate/changes/changes.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "compare/computed_faults.h"
#include "model/property.h"
#include "report/changes.h"
#include "validate/changes/layer_pairs.h"
#include "validate/compare/pairing.h"

namespace tensorferry {
namespace {

std::string differing_properties(const Subject& subject, const Subject& reference) {
  if (subject.basis == Basis::kNone || reference.basis == Basis::kNone) return "";
  Strings all;
  for (const Difference& found : differences(subject.architecture(), reference.architecture()))
    all.push_back(fmt::format("{} ({} against {})", found.label(), found.first, found.second));
  return all.empty() ? "" : fmt::format(" The models differ in {}.", list_some(all));
}

// Whatever has no counterpart would be missing from the table.
std::vector<Pair> pair_every_weight(const Subject& subject, const Subject& reference,
                                    CheckResult& result) {
  CheckResult pairing;
  std::vector<Pair> pairs = pair_up(subject, reference, pairing);
  std::erase_if(pairing.findings,
                [](const Finding& finding) { return finding.code == "precision-loss"; });
  for (const Finding& finding : pairing.findings) {
    if (finding.severity != Severity::kError) continue;
    // Its own message blames a conversion.
    const std::string cause = finding.code == "vocab-padding"
                                  ? fmt::format("{} has another number of tokens", finding.tensor)
                                  : finding.message;
    fail(
        "{} and its reference {} do not have the same weights: {}.{} Give two steps of one run, or "
        "a model and the one that it was trained from.",
        subject.tree().checkpoint.path.string(), reference.tree().checkpoint.path.string(), cause,
        differing_properties(subject, reference));
  }
  result.findings = std::move(pairing.findings);
  // An untied head is a weight of its own, but a stored copy of the embedding is not.
  if (subject.architecture().tied)
    std::erase_if(pairs, [](const Pair& pair) { return pair.role == Role::kTiedHead; });
  return split_by_layer(std::move(pairs), subject);
}

// Experts that lie in one tensor make one row.
std::vector<WeightChange> join_stacked_experts(const std::vector<WeightChange>& weights) {
  std::vector<WeightChange> rows;
  std::map<std::tuple<std::string, int64_t, std::string>, size_t> places;
  for (const WeightChange& weight : weights) {
    const auto [place, is_new] =
        places.try_emplace({weight.tensor, weight.layer, weight.kind}, rows.size());
    if (is_new) {
      rows.push_back(weight);
    } else {
      rows[place->second].change.merge(weight.change);
      rows[place->second].expert = -1;
    }
  }
  return rows;
}

Facts facts_of_change(const WeightChange& weight) {
  const Change& change = weight.change;
  Facts facts = {{"tensor", weight.tensor},
                 {"layer", weight.layer},
                 {"kind", weight.kind},
                 {"elements", change.count},
                 {"relative_change", change.relative()}};
  if (weight.expert >= 0) facts["expert"] = weight.expert;
  if (change.non_finite > 0) {
    facts["non_finite"] = change.non_finite;
  } else if (change.is_from_zero()) {
    facts["rms_from_zero"] = std::sqrt(change.squared_change / static_cast<double>(change.count));
  }
  return facts;
}

std::vector<Cell> cells_of_changes(const std::vector<WeightChange>& weights) {
  std::vector<Cell> cells;
  std::map<std::pair<std::string, int64_t>, Change> sums;
  for (const WeightChange& weight : weights) {
    const auto [sum, is_new] = sums.try_emplace({weight.row, weight.layer});
    sum->second.merge(weight.change);
    if (is_new) cells.push_back({weight.row, weight.layer});
  }
  for (Cell& cell : cells) cell.value = sums.at({cell.role, cell.layer}).relative();
  return cells;
}

void summarize_changes(const std::vector<WeightChange>& rows, CheckResult& result) {
  Change whole;
  int64_t frozen = 0;
  for (const WeightChange& row : rows) {
    if (!row.change.is_integer) whole.merge(row.change);
    frozen += row.change.is_frozen ? 1 : 0;
  }
  result.facts = {{"weights", std::ssize(rows)},
                  {"weights_frozen", frozen},
                  {"relative_change", whole.relative()}};
  result.summary =
      fmt::format("{} of {} changed", std::ssize(rows) - frozen, count_of(rows.size(), "weight"));
  if (whole.relative() > 0 && !whole.is_from_zero())
    result.summary += fmt::format(", and the whole by {}", format_change(whole.relative()));
}

}  // namespace

std::string WeightChange::label() const { return place_text(layer, expert) + label_of_kind(kind); }

CheckResult check_changes(const Subject& subject, const Subject& reference,
                          const Resources& resources) {
  CheckResult result;
  std::deque<Tensor> twins;
  const std::vector<Pair> pairs =
      with_single_rounding(pair_every_weight(subject, reference, result), twins);
  if (pairs.empty())
    fail("{} has no elements to compare.", subject.tree().checkpoint.path.string());
  const std::vector<Change> changes = measure_changes(pairs, tiling_for(subject), resources);
  std::vector<WeightChange> weights;
  for (size_t i = 0; i < pairs.size(); ++i) {
    const Pair& pair = pairs[i];
    weights.push_back({pair.subject.tensor->name, pair.role.name(), pair.role.row(), pair.layer,
                       pair.expert, changes[i]});
  }
  std::vector<WeightChange> rows = join_stacked_experts(weights);
  // What has no number comes first, since it is the worst news.
  std::ranges::stable_sort(rows, std::greater(), [](const WeightChange& row) {
    return std::isnan(row.change.relative()) ? INFINITY : row.change.relative();
  });
  for (const WeightChange& row : rows) result.tables[kChanges].push_back(facts_of_change(row));
  result.cells = cells_of_changes(weights);
  summarize_changes(rows, result);
  result.facts["frozen"] = describe_frozen(weights);
  warn_of_unusual_changes(weights, result);
  return result;
}

}  // namespace tensorferry
