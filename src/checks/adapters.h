#pragma once

#include "checks/subject.h"
#include "models/adapter.h"

namespace tensorferry {

// The LoRA factors of a checkpoint and of its reference. The checks of one checkpoint see the
// factors as tensors; those that compare or run it see them merged.
class Adapters {
 public:
  Adapters() = default;
  // Leaves the trees and the request as `examine` should see them. lora.lora_restore_path goes
  // with the reference if that is MaxText's.
  Adapters(WeightTree& subject, WeightTree* reference, ModelRequest& request, Notes& notes);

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
