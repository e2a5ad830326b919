#include "validate/adapters.h"

#include <algorithm>

#include "base/error.h"
#include "identify/peft_source.h"
#include "lora/merge.h"
#include "model/blocks/lora_factors.h"
#include "validate/check_table.h"

namespace tensorferry {
namespace {

// A rank that does not fit, or a factor that is lost, is for the shapes check to report.
Adapter take_any(ModelSource& source, Notes& notes) {
  if (has_peft_adapter(source)) return {};
  if (source.adapter) return take_adapter(source, notes);
  const ModelRequest said = source.request;
  for (Overrides* place : {&source.request.overrides, &source.request.file})
    place->erase("lora.lora_rank");
  Adapter adapter = take_adapter(source, notes);
  source.request = said;
  return adapter;
}

// What is left is the plain base. The adapter is empty if there is no base to merge it into.
Adapter take_peft(ModelSource& source, Notes& notes) {
  if (!has_peft_adapter(source)) return {};
  Adapter adapter = take_adapter(source, notes);
  source.request = without_lora(source.request);
  return std::exchange(source.adapter, {}) ? adapter : Adapter{};
}

bool has_lone_factor(const WeightTree& tree) {
  const auto count = [&](const char* ending) {
    return std::count_if(tree.tensors.begin(), tree.tensors.end(),
                         [&](const auto& entry) { return entry.first.ends_with(ending); });
  };
  return count(kLoraA) != count(kLoraB);
}

void put_back(const Adapter& adapter, WeightTree& tree) {
  if (tree.side == Side::kMaxText)
    tree.tensors.insert(adapter.factors.begin(), adapter.factors.end());
}

}  // namespace

Adapters::Adapters(ModelSource& subject, ModelSource* reference, Notes& notes) {
  if (reference != nullptr) {
    pair_ = AdapterPair::of(subject, *reference);
    early_reference_ = take_peft(*reference, notes);
  }
  early_subject_ = take_peft(subject, notes);
  for (const ModelSource* side : {&subject, reference}) {
    if (side == nullptr || !has_peft_adapter(*side)) continue;
    lacks_peft_base_ = true;
    if (reference == nullptr || pair_) continue;
    fail("{} is a PEFT adapter, so it can be compared with a model only if --base gives its own.",
         side->tree.checkpoint.path.string());
  }
  if (subject.adapter || (!has_lone_factor(subject.tree) && !has_only_lora_factors(subject.tree)))
    subject_ = take_any(subject, notes);
  if (reference != nullptr && !has_only_lora_factors(reference->tree))
    reference_ = take_any(*reference, notes);
  // Only a MaxText tree has a place for factors, so on any other base they are merged at once.
  if (!subject_.empty() && subject.tree.side == Side::kHf &&
      (subject_.alpha || reference != nullptr || subject_.describe != maxtext_updates)) {
    subject.request = without_lora(subject.request);
    early_subject_ = std::exchange(subject_, {});
  }
  put_back(subject_, subject.tree);
  if (!reference_.empty() && !has_lora_factors(subject.tree)) {
    for (ModelSource* side : {&subject, reference}) side->request = without_lora(side->request);
    return;
  }
  if (reference != nullptr) put_back(reference_, reference->tree);
  if (subject_.empty()) return;
  if (!subject_.alpha) {
    notes.say("to compare or run with the LoRA factors merged, pass lora.lora_alpha.");
  }
  Overrides implied;
  if (!subject_.module_path.empty()) implied["lora.lora_module_path"] = subject_.module_path;
  // Whoever names the adapter or its alpha expects factors.
  if (subject.adapter || subject.request.overrides.contains("lora.lora_alpha")) {
    implied["lora.enable_lora"] = "true";
    implied["lora.lora_rank"] = format_setting(subject_.rank);
  }
  for (ModelSource* side : {&subject, reference}) {
    if (side != nullptr && has_lora_factors(side->tree))
      side->request.overrides.insert(implied.begin(), implied.end());
  }
}

void Adapters::merge_early(Subject& subject, Subject* reference, Notes& notes) const {
  for (const auto& [side, adapter] :
       {std::pair(&subject, &early_subject_), {reference, &early_reference_}}) {
    if (adapter->empty()) continue;
    if (side->basis == Basis::kNone) {
      fail("the base {} is no model of a supported family. Give the model's folder as --base.",
           side->tree().checkpoint.path.string());
    }
    merge_adapter(side->known, *adapter, notes);
  }
}

std::optional<CheckResult> Adapters::result_of(const std::string& check) const {
  if (pair_ && check == kCompareCheck) return pair_->compare();
  if (lacks_peft_base_ && check != kValuesCheck) return CheckResult::skip(kNeedsLoraBase);
  return std::nullopt;
}

bool Adapters::merge() const {
  if (subject_.empty()) return !reference_.empty();
  return subject_.alpha && (reference_.empty() || reference_.alpha);
}

Subject Adapters::merged(Subject subject, const Adapter& adapter) {
  if (subject.basis == Basis::kNone) return subject;
  KnownModel& known = subject.known;
  known.model.settings = known.model.settings.with({{"lora.enable_lora", "false"}});
  for (const auto& [name, factor] : adapter.factors) known.tree.tensors.erase(name);
  Notes unheard;
  merge_adapter(known, adapter, unheard);
  return subject;
}

}  // namespace tensorferry
