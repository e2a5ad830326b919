#pragma once

#include "identify/model_source.h"
#include "report/finding.h"

namespace tensorferry {

// Two adapters in different formats, or both in PEFT's. They are compared by their factors, since a
// merge into the base would round a small fault away.
class AdapterPair {
 public:
  // Null unless both sources are adapters, and one is PEFT's. Those with whole weights are better
  // compared as merged models, so it is null too where they have a base.
  static std::shared_ptr<const AdapterPair> of(const ModelSource& subject,
                                               const ModelSource& reference);

  CheckResult compare() const;

 private:
  std::optional<Model> model_;
  std::vector<LoraUpdate> subject_;
  std::vector<LoraUpdate> reference_;
  // Both sides' whole weights, by name.
  std::map<std::string, std::array<std::optional<Tensor>, 2>> saved_;
};

}  // namespace tensorferry
