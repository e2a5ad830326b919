#pragma once

#include "lora/update.h"
#include "plan/plan.h"

namespace tensorferry {

inline constexpr const char* kMergeInstead = "Merge the adapter instead, with --base and --to hf.";

// A fold that multiplies or divides, and then `factor`, as one operation.
Arithmetic times(Arithmetic fold, double factor);

// Gathers the moves of factors to their places in an adapter of another layout.
class FactorPlan {
 public:
  explicit FactorPlan(std::optional<DType> dtype) : dtype_(dtype) {}

  // `place` gives the shape of the output `name`, and where in it the factor goes.
  void add(const Factor& factor, const std::string& name, const Factor& place,
           Arithmetic arithmetic);
  Plan take() { return std::move(plan_); }

 private:
  std::optional<DType> dtype_;
  Plan plan_;
  std::map<std::string, size_t> sources_;
  std::map<std::string, size_t> outputs_;
};

}  // namespace tensorferry
