#pragma once

#include "lora/adapter.h"

// Whether two adapters do the same to a model, from their factors alone.
namespace tensorferry {

struct UpdateDifference {
  enum class Kind : uint8_t { kRounding, kScale, kFactorA, kFactorB, kRank, kMissing, kExtra };

  Kind kind;
  WeightKey weight;
  std::string tensor;         // The subject's, or else the reference's.
  double relative_error = 0;  // Of the factor that differs.
  double ratio = 1;           // Of the subject's update to the reference's, under kScale.
};

struct FactorComparison {
  int64_t weights = 0;
  std::vector<UpdateDifference> differences;
};

// Factors may differ by what moves between B and the scale, and by ranks that add nothing. `model`
// gives the folds, and may be null for adapters that were trained on one side.
FactorComparison compare_updates(const std::vector<LoraUpdate>& subject,
                                 const std::vector<LoraUpdate>& reference, const Model* model);

// A PEFT adapter's modules, each taken for a weight of its own, where no model is known.
std::vector<LoraUpdate> updates_by_module(const Adapter& adapter);

}  // namespace tensorferry
