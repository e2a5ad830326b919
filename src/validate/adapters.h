#pragma once

#include "validate/adapter_pair.h"
#include "validate/subject.h"

namespace tensorferry {

inline constexpr const char* kNeedsLoraBase =
    "LoRA factors alone make no model; give their base with --base";

// The LoRA factors of a checkpoint and of its reference. The checks of one checkpoint see the
// factors as tensors; those that compare or run it see them merged. A PEFT adapter may change
// the model itself, so every check sees that merged.
class Adapters {
 public:
  Adapters() = default;
  // Leaves both sources as `examine` should see them.
  Adapters(ModelSource& subject, ModelSource* reference, Notes& notes);

  // Merges those that every check sees merged, into the bases that `examine` has seen.
  void merge_early(Subject& subject, Subject* reference, Notes& notes) const;

  bool are_pair() const { return pair_ != nullptr; }
  // What a check gives for adapters, if it is not the usual one's result.
  std::optional<CheckResult> result_of(const std::string& check) const;

  // Whether there are factors to merge. The subject's stay tensors while an alpha is unknown.
  bool merge() const;
  Subject merged_subject(const Subject& subject) const { return merged(subject, subject_); }
  Subject merged_reference(const Subject& reference) const { return merged(reference, reference_); }

 private:
  static Subject merged(Subject subject, const Adapter& adapter);

  Adapter subject_;
  Adapter reference_;
  Adapter early_subject_;  // These two are for `merge_early`.
  Adapter early_reference_;
  bool lacks_peft_base_ = false;
  std::shared_ptr<const AdapterPair> pair_;
};

}  // namespace tensorferry
