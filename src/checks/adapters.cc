#include "checks/adapters.h"

#include <algorithm>

#include "models/lora.h"
#include "plan/lora_merge.h"

namespace tensorferry {
namespace {

// A rank that does not fit, or a factor that is lost, is for the shapes check to report.
Adapter take_own(WeightTree& tree, ModelRequest request, Notes& notes) {
  for (Overrides* said : {&request.overrides, &request.file}) {
    said->erase("lora.lora_restore_path");
    said->erase("lora.lora_rank");
  }
  return take_adapter(tree, request, notes);
}

bool has_lone_factor(const WeightTree& tree) {
  const auto count = [&](const char* ending) {
    return std::count_if(tree.tensors.begin(), tree.tensors.end(),
                         [&](const auto& entry) { return entry.first.ends_with(ending); });
  };
  return count(kLoraA) != count(kLoraB);
}

void put_back(const Adapter& adapter, WeightTree& tree) {
  tree.tensors.insert(adapter.factors.begin(), adapter.factors.end());
}

}  // namespace

Adapters::Adapters(WeightTree& subject, WeightTree* reference, ModelRequest& request,
                   Notes& notes) {
  const bool is_beside = !adapter_path(request).empty();
  const bool goes_with_reference = reference != nullptr && reference->side == Side::kMaxText;
  if (is_beside && !goes_with_reference) {
    subject_ = take_adapter(subject, request, notes);
  } else if (!has_lone_factor(subject) && !has_only_lora_factors(subject)) {
    subject_ = take_own(subject, request, notes);
  }
  if (reference != nullptr && !has_only_lora_factors(*reference)) {
    reference_ = is_beside && goes_with_reference ? take_adapter(*reference, request, notes)
                                                  : take_own(*reference, request, notes);
  }
  put_back(subject_, subject);
  if (!reference_.empty() && !has_lora_factors(subject)) {
    request = without_lora(request);
    return;
  }
  if (reference != nullptr) put_back(reference_, *reference);
  if (subject_.empty()) return;
  if (!subject_.alpha) {
    notes.say("to compare or run with the LoRA factors merged, pass lora.lora_alpha.");
  }
  if (!subject_.module_path.empty()) {
    request.overrides.emplace("lora.lora_module_path", subject_.module_path);
  }
  // Whoever names the adapter or its alpha expects factors.
  if (is_beside || request.overrides.contains("lora.lora_alpha")) {
    request.overrides.emplace("lora.enable_lora", "true");
    request.overrides.emplace("lora.lora_rank", format_setting(subject_.rank));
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
