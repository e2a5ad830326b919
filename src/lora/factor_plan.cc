#include "lora/factor_plan.h"

#include "model/precision.h"

namespace tensorferry {

Arithmetic times(Arithmetic fold, double factor) {
  if (factor == 1) return fold;
  if (fold.op == Arithmetic::Op::kMultiply) factor *= fold.constant;
  if (fold.op == Arithmetic::Op::kDivide) factor /= fold.constant;
  return {Arithmetic::Op::kMultiply, static_cast<float>(factor)};
}

void FactorPlan::add(const Factor& factor, const std::string& name, const Factor& place,
                     Arithmetic arithmetic) {
  const size_t source = sources_.try_emplace(factor.tensor.name, sources_.size()).first->second;
  if (source == plan_.sources.size()) plan_.sources.push_back(factor.tensor);
  const size_t output = outputs_.try_emplace(name, outputs_.size()).first->second;
  const DType dtype = dtype_.value_or(factor.tensor.dtype);
  if (output == plan_.outputs.size()) {
    plan_.outputs.push_back({{name, dtype, place.tensor.shape}, {}});
    plan_.moves.emplace_back();
  }
  plan_.outputs[output].dtype = common_type(plan_.outputs[output].dtype, dtype);
  plan_.moves[output].push_back(
      {source, factor.block, factor.placement, place.placement, arithmetic});
}

}  // namespace tensorferry
