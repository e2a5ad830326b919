#include <algorithm>

#include "base/error.h"
#include "model/family.h"
#include "model/precision.h"
#include "validate/checks.h"
#include "validate/values/survey.h"

namespace tensorferry {
namespace {

constexpr const char* kModulesToSave = ".modules_to_save.";

// How far a matrix's root mean square may lie from the median of its kind. Trained models stay
// within about five times; a norm's scale varies far more.
constexpr double kSuspectRatio = 8;
constexpr double kWrongRatio = 30;
constexpr double kSuspectNormRatio = 100;
constexpr double kLargestPlausibleRms = 1e4;
constexpr double kSmallestPlausibleRms = 1e-7;
// Fewer elements than this can be zero, or equal, by chance.
constexpr int64_t kTellingCount = 16;

constexpr const char* kConvertAgain = "Convert again, or go back to an earlier step.";

std::string name_of(const Unit& unit) {
  return unit.layer < 0 ? unit.tensor->name
                        : fmt::format("{} ({})", unit.role.name(), unit.tensor->name);
}

bool is_vocabulary(const Unit& unit) {
  return unit.role.is_vocabulary() || unit.role == Role::kPerLayerEmbedding || unit.is_copy;
}

// Gemma 4's towers clip what goes in and out of some matrices. An infinite bound clips nothing.
bool is_clipping_bound(const Unit& unit) {
  const std::string& name = unit.tensor->name;
  return unit.tensor->shape.empty() && (name.ends_with("put_min") || name.ends_with("put_max"));
}

bool is_constant(const Statistics& stats) { return stats.spread() <= 1e-5 * stats.squares; }

class Judge {
 public:
  explicit Judge(const Subject& subject)
      : zero_centered_norms_(
            subject.basis == Basis::kNone ||
            subject.architecture().family->has_zero_centered_norms(subject.tree().side)) {}

  void judge_alone(const Unit& unit) {
    const Statistics& stats = unit.stats;
    const double rms = stats.rms();
    const bool must_be_filled = !may_be_zero(unit);
    if (stats.nans + (is_clipping_bound(unit) ? 0 : stats.infinities) > 0) {
      add(unit, Severity::kError, "non-finite",
          fmt::format("has {} NaN and {} infinite values among {}", stats.nans, stats.infinities,
                      stats.count),
          "Go back to a step before the run diverged, or convert again without float16.");
    } else if (stats.zeros == stats.count) {
      if (must_be_filled) add(unit, Severity::kError, "all-zero", "is all zeros", kConvertAgain);
    } else if (!unit.tensor->shape.empty() &&
               ((rms > kLargestPlausibleRms && unit.role.kind != Role::kStdBias) ||
                (must_be_filled && rms < kSmallestPlausibleRms))) {
      add(unit, Severity::kError, "outlying-scale",
          fmt::format("has a root mean square of {:.3g}", rms), kConvertAgain);
    } else if (unit.is_matrix && stats.count >= kTellingCount && is_constant(stats)) {
      add(unit, Severity::kError, "constant", fmt::format("is {:.3g} everywhere", stats.mean()),
          kConvertAgain);
    } else {
      if (must_be_filled) judge_zeros(unit);
      sound_.push_back(&unit);
    }
  }

  void judge_zeros(const Unit& unit) {
    const Statistics& stats = unit.stats;
    const double share = static_cast<double>(stats.zeros) / static_cast<double>(stats.count);
    // Padding, and rows that no token uses, are zeros at the end of the vocabulary.
    const bool may_be_padding = is_vocabulary(unit) && ends_in_zeros(unit);
    if (unit.in_zero_chunks >= kTellingCount && !may_be_padding) {
      add(unit, Severity::kError, "all-zero",
          fmt::format("has {} of its {} elements in chunks that are all zeros", unit.in_zero_chunks,
                      stats.count),
          "A chunk was probably lost. Copy or convert the checkpoint again.");
    } else if (unit.is_matrix && share > (is_vocabulary(unit) ? 0.5 : 0.1)) {
      add(unit, share > 0.9 ? Severity::kError : Severity::kWarning, "many-zeros",
          fmt::format("has {} zeros among {} elements", stats.zeros, stats.count),
          "If the model was not pruned or padded, convert it again.");
    }
  }

  void judge_scales() {
    std::map<Role, std::vector<const Unit*>> kinds;
    for (const Unit* unit : sound_) {
      if (unit->layer >= 0 && !may_be_zero(*unit)) kinds[unit->role].push_back(unit);
    }
    for (auto& [role, units] : kinds) {
      if (units.size() < 3) continue;
      std::vector<double> sizes;
      for (const Unit* unit : units) sizes.push_back(unit->stats.rms());
      std::sort(sizes.begin(), sizes.end());
      const double median = sizes[sizes.size() / 2];
      for (const Unit* unit : units) {
        const double ratio = unit->stats.rms() / median;
        const double distance = std::max(ratio, 1 / ratio);
        if (distance < (unit->is_matrix ? kSuspectRatio : kSuspectNormRatio)) continue;
        add(*unit,
            unit->is_matrix && distance >= kWrongRatio ? Severity::kError : Severity::kWarning,
            "outlying-scale",
            fmt::format("is {:.3g} times the size of the other layers' (root mean square {:.3g} "
                        "against {:.3g})",
                        ratio, unit->stats.rms(), median),
            "Compare with the source, using --reference.");
      }
    }
  }

  // Equal values in any order give equal statistics, so a transposed copy is found too.
  void judge_duplicates() {
    std::map<std::tuple<int64_t, uint16_t, float, int64_t>, std::vector<const Unit*>> alike;
    for (const Unit* unit : sound_) {
      const Statistics& stats = unit->stats;
      if (unit->is_copy || unit->is_filler || is_constant(stats) ||
          stats.count < (unit->is_matrix ? kTellingCount : 4))
        continue;
      std::vector<const Unit*>& earlier =
          alike[{stats.count, stats.checksum, stats.largest, stats.zeros}];
      const auto twin = std::find_if(earlier.begin(), earlier.end(), [&](const Unit* other) {
        return std::abs(other->stats.squares - stats.squares) <= 1e-5 * stats.squares &&
               std::abs(other->stats.sum - stats.sum) <= 1e-5 * std::sqrt(stats.squares);
      });
      // PEFT saves a resized embedding under two names.
      if (twin == earlier.end() || contains(unit->tensor->name, kModulesToSave) ||
          contains((*twin)->tensor->name, kModulesToSave)) {
        earlier.push_back(unit);
        continue;
      }
      const std::string place = place_text((*twin)->layer, (*twin)->expert);
      add(*unit, unit->is_matrix && !is_vocabulary(*unit) ? Severity::kError : Severity::kWarning,
          "duplicate",
          fmt::format("has the same values as {}{}", replace_all(place, ":", "'s"),
                      name_of(**twin)),
          "Unless it was copied on purpose, one source was used twice: convert again.");
    }
  }

  CheckResult& result() { return result_; }

 private:
  bool may_be_zero(const Unit& unit) const {
    const std::string& name = unit.tensor->name;
    const bool is_vision_norm = contains(name, "mm_soft_emb_norm");
    return contains(name, "bias") || contains(name, "lora_b") || contains(name, "sinks") ||
           contains(name, "_beta") || contains(name, "_base") || contains(name, "hc.base") ||
           contains(name, "compress_ape") || contains(name, "ple.conv1d") ||
           contains(name, "short_conv.conv") || keeps_precision(name) || unit.role.is_bias ||
           unit.role.kind == Role::kSinks || unit.is_filler ||
           unit.role.kind == Role::kCompressorPositions || unit.tensor->shape.empty() ||
           is_vision_norm || (zero_centered_norms_ && contains(name, "norm"));
  }

  static bool ends_in_zeros(const Unit& unit) {
    return unit.first_zero_chunk_row > unit.last_filled_chunk_row;
  }

  void add(const Unit& unit, Severity severity, const std::string& code, const std::string& what,
           const std::string& fix) {
    Finding finding{
        severity,
        code,
        fmt::format("{}{} {}", place_text(unit.layer, unit.expert), name_of(unit), what),
        fix,
        unit.tensor->name,
        unit.layer,
        unit.role.row()};
    if (unit.expert >= 0) finding.facts["expert"] = unit.expert;
    result_.findings.push_back(std::move(finding));
  }

  bool zero_centered_norms_;
  std::vector<const Unit*> sound_;
  CheckResult result_;
};

// The mean over a layer's experts.
std::vector<Cell> heat_map(const std::vector<Unit>& units) {
  std::vector<Cell> cells;
  std::vector<Statistics> merged;
  std::map<std::pair<std::string, int64_t>, size_t> places;
  for (const Unit& unit : units) {
    if (unit.role.is_empty()) continue;
    const size_t place =
        places.try_emplace({unit.role.row(), unit.layer}, cells.size()).first->second;
    if (place == cells.size()) {
      cells.push_back({unit.role.row(), unit.layer});
      merged.emplace_back();
    }
    merged[place].merge(unit.stats);
    cells[place].value = merged[place].rms();
  }
  return cells;
}

}  // namespace

CheckResult check_values(const Subject& subject, const Survey& found) {
  Judge judge(subject);
  CheckResult& result = judge.result();
  std::map<std::string, std::pair<std::string, bool>> damaged;
  for (const auto* problems : {&found.damaged, &found.failed_digests}) {
    for (const auto& [tensor, problem] : *problems)
      damaged[tensor->name] = {problem, found.absent.contains(tensor)};
  }
  for (const auto& [name, damage] : damaged) {
    const auto& [problem, is_absent] = damage;
    result
        .error(is_absent ? "absent-chunk" : "checksum", problem,
               "Copy the checkpoint again, or use an earlier step.")
        .tensor = name;
  }
  int64_t judged = 0;
  for (const Unit& unit : found.units) {
    if (unit.stats.count == 0 || found.damaged.contains(unit.tensor)) continue;
    judge.judge_alone(unit);
    ++judged;
  }
  if (judged == 0 && damaged.empty())
    return CheckResult::skip("the checkpoint has no floating-point values");
  judge.judge_scales();
  judge.judge_duplicates();
  if (!is_tied_copy_equal(subject.known)) {
    result
        .error("tied-head",
               "config.json ties the head to the embedding, but the stored head differs from it",
               "Set tie_word_embeddings to false to keep it, or remove the tensor.")
        .tensor = subject.known.tied_head_copy->name;
  }
  result.cells = heat_map(found.units);
  result.facts = {
      {"weights", judged}, {"bytes", found.bytes}, {"tensors_without_checksum", found.unprotected}};
  const std::string checksums = !damaged.empty() ? count_of(damaged.size(), "damaged tensor")
                                : found.unprotected == 0 ? "checksums verified"
                                                         : "stored without checksums";
  result.summary =
      fmt::format("{} in {}; {}", count_of(judged, "weight"), format_bytes(found.bytes), checksums);
  return std::move(result);
}

}  // namespace tensorferry
