#include "validate/adapters.h"

#include <algorithm>

#include "lora/merge.h"
#include "model/blocks/lora_factors.h"

namespace tensorferry {
namespace {

// A rank that does not fit, or a factor that is lost, is for the shapes check to report.
Adapter take_any(ModelSource& source, Notes& notes) {
  if (source.adapter) return take_adapter(source, notes);
  const ModelRequest said = source.request;
  for (Overrides* place : {&source.request.overrides, &source.request.file})
    place->erase("lora.lora_rank");
  Adapter adapter = take_adapter(source, notes);
  source.request = said;
  return adapter;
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
  if (subject.adapter || (!has_lone_factor(subject.tree) && !has_only_lora_factors(subject.tree)))
    subject_ = take_any(subject, notes);
  if (reference != nullptr && !has_only_lora_factors(reference->tree))
    reference_ = take_any(*reference, notes);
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
