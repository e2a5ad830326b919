#include "validate/adapter_pair.h"

#include <algorithm>

#include "identify/identify.h"
#include "identify/peft_source.h"
#include "lora/equal_values.h"
#include "lora/factor_comparison.h"

namespace tensorferry {
namespace {

constexpr const char* kConvertAdapterAgain =
    "Convert the adapter again, and check that the reference is the step that it came from.";

Finding& report_difference(const UpdateDifference& found, CheckResult& result) {
  using Kind = UpdateDifference::Kind;
  const std::string name = place_text(found.weight.layer, found.weight.expert) + found.tensor;
  const std::string far = fmt::format("a relative error of {:.3g}", found.relative_error);
  switch (found.kind) {
    case Kind::kRounding:
      return result.warning("precision-loss", fmt::format("{} is rounded, with {}", name, far),
                            "To keep every bit, convert with --dtype float32.");
    case Kind::kScale:
      return result.error(
          "lora-scale",
          fmt::format("{} gives an update {:.4g} times the reference's", name, found.ratio),
          "Check lora_alpha, r and use_rslora against the alpha and the rank of the training run.");
    case Kind::kRank:
      return result.error("lora-rank", name + " has another rank than the reference's",
                          kConvertAdapterAgain);
    case Kind::kMissing:
      return result.error("missing-tensor", name + " of the reference has no counterpart",
                          kConvertAdapterAgain);
    case Kind::kExtra:
      return result.error("extra-tensor", name + " adapts a weight that the reference does not",
                          kConvertAdapterAgain);
    default:
      return result.error("lora-factor",
                          fmt::format("{} differs from the reference's factor, with {}", name, far),
                          kConvertAdapterAgain);
  }
}

}  // namespace

std::shared_ptr<const AdapterPair> AdapterPair::of(const ModelSource& subject,
                                                   const ModelSource& reference) {
  const auto is_adapter = [](const ModelSource& source) {
    return is_adapter_alone(source.adapter ? *source.adapter : source.tree);
  };
  if (!is_adapter(subject) || !is_adapter(reference) ||
      (!has_peft_adapter(subject) && !has_peft_adapter(reference)))
    return nullptr;
  // Whatever opening them has to say is said when they are examined.
  Notes unheard;
  auto pair = std::make_shared<AdapterPair>();
  std::vector<Adapter> adapters;
  for (ModelSource source : {subject, reference}) {
    const bool is_alone = !source.adapter;
    const Adapter& adapter = adapters.emplace_back(take_adapter(source, unheard));
    if (!adapter.saved.empty() && !is_alone) return nullptr;
    for (const auto& [name, tensor] : adapter.saved)
      pair->saved_[name].at(adapters.size() - 1) = tensor;
    if (adapter.peft && (is_alone || pair->model_)) continue;
    if (is_alone) source.tree.tensors = adapter.factors;
    source.request = without_lora(source.request);
    pair->model_ = identify(std::move(source), Purpose::kExport, unheard).model;
  }
  const auto updates = [&](const Adapter& adapter) {
    return pair->model_ ? adapter.updates(*pair->model_) : updates_by_module(adapter);
  };
  pair->subject_ = updates(adapters[0]);
  pair->reference_ = updates(adapters[1]);
  return pair;
}

CheckResult AdapterPair::compare() const {
  const FactorComparison comparison =
      compare_updates(subject_, reference_, model_ ? &*model_ : nullptr);
  CheckResult result;
  result.summary =
      fmt::format("the LoRA factors and scales of {}", count_of(comparison.weights, "weight"));
  result.facts = {{"weights", comparison.weights}};
  for (const UpdateDifference& difference : comparison.differences) {
    Finding& finding = report_difference(difference, result);
    finding.tensor = difference.tensor;
    finding.layer = difference.weight.layer;
    if (model_) finding.role = difference.weight.role.row();
    if (difference.relative_error > 0)
      finding.facts = {{"relative_error", difference.relative_error}};
  }
  for (const auto& [name, sides] : saved_) {
    const auto& [ours, theirs] = sides;
    if (ours && theirs && have_equal_values(*ours, *theirs)) continue;
    const char* fault = ours && theirs ? "differs from the reference's" : "is in only one adapter";
    result
        .error("saved-weight", fmt::format("the whole weight {} {}", name, fault),
               "To see by how much, compare the merged models, with --base.")
        .tensor = name;
  }
  return result;
}

}  // namespace tensorferry
