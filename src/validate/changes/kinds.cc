// Sets each weight's change beside those of its kind.

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/units.h"
#include "report/changes.h"
#include "validate/changes/changes.h"

namespace tensorferry {
namespace {

// The layers of a healthy run lie within two or three times of each other.
constexpr double kStandsOutBy = 5;
// With fewer, there is no telling which of them is the odd one.
constexpr size_t kLeastOfKind = 3;

using Kind = std::vector<const WeightChange*>;

// In the model's order.
std::vector<Kind> by_kind(const std::vector<WeightChange>& weights) {
  std::vector<Kind> kinds;
  std::map<std::string, size_t> places;
  for (const WeightChange& weight : weights) {
    const auto [place, is_new] = places.try_emplace(weight.kind, kinds.size());
    if (is_new) kinds.emplace_back();
    kinds[place->second].push_back(&weight);
  }
  return kinds;
}

Finding& warn_about(const WeightChange& weight, const char* code, const std::string& what,
                    const char* fix, CheckResult& result) {
  Finding& finding = result.warning(code, fmt::format("{} {}", weight.label(), what), fix);
  finding.tensor = weight.tensor;
  finding.layer = weight.layer;
  finding.role = weight.row;
  if (weight.expert >= 0) finding.facts["expert"] = weight.expert;
  return finding;
}

void warn_if_unmeasured(const WeightChange& weight, CheckResult& result) {
  if (const int64_t count = weight.change.non_finite; count > 0) {
    warn_about(weight, "non-finite",
               fmt::format("is NaN or infinite in {} of {} elements, so its change has no size",
                           format_grouped(count), format_grouped(weight.change.count)),
               "Run `tensorferry validate` on each checkpoint to see which has them.", result);
  } else if (std::isnan(weight.change.relative())) {
    warn_about(weight, "integers-changed", "holds integers that changed, which has no size",
               "That is expected of a counter. `tensorferry diff` counts the elements.", result);
  }
}

struct Outlier {
  const WeightChange* weight;
  double median;

  double ratio() const { return weight->change.relative() / median; }
  double distance() const { return std::max(ratio(), 1 / ratio()); }
};

void find_outliers(Kind kind, std::vector<Outlier>& found) {
  const auto size_of_change = [](const WeightChange* weight) { return weight->change.relative(); };
  std::erase_if(kind, [&](const WeightChange* weight) {
    return !(size_of_change(weight) > 0) || weight->change.is_from_zero();
  });
  if (kind.size() < kLeastOfKind) return;
  std::ranges::stable_sort(kind, {}, size_of_change);
  const double median = size_of_change(kind[(kind.size() - 1) / 2]);
  for (const WeightChange* weight : kind) {
    const Outlier outlier{weight, median};
    // An expert that few tokens reach hardly moves.
    if (weight->expert >= 0 && outlier.ratio() < 1) continue;
    if (outlier.distance() >= kStandsOutBy) found.push_back(outlier);
  }
}

// Empty if none of the kind is frozen.
std::string where_frozen(const Kind& kind) {
  std::set<int64_t> layers;
  size_t frozen = 0;
  for (const WeightChange* weight : kind) {
    if (!weight->change.is_frozen) continue;
    ++frozen;
    layers.insert(weight->layer);
  }
  if (frozen == 0) return "";
  if (layers.contains(-1)) return "outside the layers";
  if (frozen == kind.size()) return "in every layer";
  const std::string where = fmt::format("in layer{} {}", layers.size() == 1 ? "" : "s",
                                        join(format_ranges(layers, "-"), ", "));
  const auto in_those = static_cast<size_t>(std::ranges::count_if(
      kind, [&](const WeightChange* weight) { return layers.contains(weight->layer); }));
  return frozen == in_those ? where
                            : fmt::format("for {} of {} experts {}", frozen, in_those, where);
}

}  // namespace

void warn_of_unusual_changes(const std::vector<WeightChange>& weights, CheckResult& result) {
  for (const WeightChange& weight : weights) warn_if_unmeasured(weight, result);
  std::vector<Outlier> outliers;
  for (const Kind& kind : by_kind(weights)) find_outliers(kind, outliers);
  std::ranges::stable_sort(outliers, std::greater(), &Outlier::distance);
  for (const Outlier& outlier : outliers) {
    const double size = outlier.weight->change.relative();
    const std::string what =
        fmt::format("changed by {}, which is {} the median of its kind, {}", format_change(size),
                    fmt::format(fmt::runtime(outlier.ratio() > 1 ? "{:.1f} times" : "1/{:.0f} of"),
                                outlier.distance()),
                    format_change(outlier.median));
    warn_about(*outlier.weight, "stands-out", what,
               "Unless that was meant, check this weight's learning rate and gradient norm.",
               result)
        .facts.merge(Facts{{"relative_change", size}, {"median_change", outlier.median}});
  }
}

Strings describe_frozen(const std::vector<WeightChange>& weights) {
  Strings places;
  std::map<std::string, Strings> labels;
  for (const Kind& kind : by_kind(weights)) {
    const std::string where = where_frozen(kind);
    if (where.empty()) continue;
    if (!labels.contains(where)) places.push_back(where);
    labels[where].push_back(label_of_kind(kind[0]->kind));
  }
  constexpr size_t kMaxLabels = 16;
  for (std::string& place : places) place += ": " + list_some(labels.at(place), kMaxLabels);
  return places;
}

}  // namespace tensorferry
