#pragma once

#include "validate/subject.h"

namespace tensorferry {

// The LoRA factors of a checkpoint and of its reference. The checks of one checkpoint see the
// factors as tensors; those that compare or run it see them merged.
class Adapters {
 public:
  Adapters() = default;
  // Leaves both sources as `examine` should see them.
  Adapters(ModelSource& subject, ModelSource* reference, Notes& notes);

  // Whether there are factors to merge. The subject's stay tensors while an alpha is unknown.
  bool merge() const;
  Subject merged_subject(const Subject& subject) const { return merged(subject, subject_); }
  Subject merged_reference(const Subject& reference) const { return merged(reference, reference_); }

 private:
  static Subject merged(Subject subject, const Adapter& adapter);

  Adapter subject_;
  Adapter reference_;
};

}  // namespace tensorferry
