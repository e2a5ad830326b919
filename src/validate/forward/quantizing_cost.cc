#include "validate/forward/quantizing_cost.h"

#include <algorithm>
#include <cmath>

#include "compare/quantized_copy.h"
#include "model/hf_names.h"
#include "validate/compare/pairing.h"
#include "weight_tree/quantization.h"

namespace tensorferry {
namespace {

std::vector<Block> blocks_using(const Role& role) {
  if (role == Role::kEmbedding) return {Block::kEmbedding, Block::kHead};
  if (role == Role::kHead) return {Block::kHead};
  if (role.kind >= Role::kGate && role.kind <= Role::kSharedExpertGate) return {Block::kMlp};
  return {Block::kAttention};
}

std::string shared_start(const std::string& first, const std::string& second) {
  Strings parts = split(first, '.');
  const Strings others = split(second, '.');
  parts.erase(std::ranges::mismatch(parts, others).in1, parts.end());
  return join(parts, ".");
}

}  // namespace

QuantizingCost::QuantizingCost(const Subject& subject, const Subject& reference,
                               const Resources& resources) {
  if (!has_quantized_weights(subject.tree()) && !has_quantized_weights(reference.tree())) return;
  CheckResult said_by_compare;
  const std::vector<Pair> pairs = pair_up(subject, reference, said_by_compare);
  // A quantised reference is usually the subject's source, and then nothing may be lost.
  const auto sample = std::ranges::find_if(
      pairs, [](const Pair& pair) { return as_quantized(*pair.reference.tensor) != nullptr; });
  const bool is_reversed = sample != pairs.end() && has_quantized_copy(*sample, resources);
  std::map<std::pair<int64_t, Role>, std::string> names;
  for (const Weight& weight : weights_of(subject.known.model)) {
    const std::string name = published_name(*subject.architecture().family, weight.hf.name);
    const size_t start = name.starts_with("model.") ? name.find('.') + 1 : 0;
    names[{weight.layer, weight.role}] =
        name.substr(start, std::min(name.rfind('.'), name.find(".{}")) - start);
  }
  for (const Pair& pair : pairs) {
    const QuantizedStorage* copy =
        as_quantized(*(is_reversed ? pair.reference : pair.subject).tensor);
    if (pair.expert > 0 || copy == nullptr || !(is_reversed || is_quantized_copy(pair))) continue;
    for (const Block block : blocks_using(pair.role)) {
      Quantized& quantized = blocks_[{pair.layer, block}];
      const std::string& name = names[{pair.layer, pair.role}];
      quantized.module = quantized.roundoff == 0 ? name : shared_start(quantized.module, name);
      // Linear attention norms outputs that may be nearly zero, and an indexer chooses other keys.
      const LayerSpec& layer = subject.architecture().layer(pair.layer);
      quantized.magnifies = block == Block::kAttention && layer.grouped() == nullptr;
      quantized.roundoff =
          std::max(quantized.roundoff, copy->scales().coding == Coding::kFp8 ? 0x1p-5 : 0x1p-3);
    }
  }
}

double QuantizingCost::roundoff(const Stage& stage) const {
  const auto found = blocks_.find({stage.layer, stage.block});
  return found == blocks_.end() ? 0 : found->second.roundoff;
}

void QuantizingCost::note(const Stage& stage, const Distance& distance) {
  const auto found = blocks_.find({stage.layer, stage.block});
  if (found == blocks_.end()) return;
  rows_.push_back({{"layer", stage.layer},
                   {"block", name_of(stage.block)},
                   {"module", found->second.module},
                   {"relative_error", distance.relative_error}});
}

bool QuantizingCost::excuses(const Stage& stage, const Distance& distance,
                             CheckResult& result) const {
  const auto found = blocks_.find({stage.layer, stage.block});
  if (found == blocks_.end() || !found->second.magnifies || !std::isfinite(distance.relative_error))
    return false;
  const std::string& module = found->second.module;
  result
      .warning("quantisation-cost",
               fmt::format("{}quantising changes the output of {} by {:.0f}%",
                           place_text(stage.layer), module, 100 * distance.relative_error),
               fmt::format("If the compare and config checks pass, leave it out with "
                           "--unquantized-modules {}.",
                           module))
      .layer = stage.layer;
  return true;
}

void QuantizingCost::report(const LogitMetrics& metrics, CheckResult& result) {
  if (is_empty()) return;
  std::ranges::stable_sort(rows_, std::greater<>(), [](const Facts& row) {
    return std::get<double>(row.at("relative_error"));
  });
  result.tables["quantization"] = std::move(rows_);
  result.facts["quantization_kl"] = metrics.mean_kl();
  result.summary += fmt::format("; quantising cost a mean KL of {:.2g}", metrics.mean_kl());
}

}  // namespace tensorferry
