#include "model/precision.h"

#include <algorithm>

#include "base/text.h"

namespace tensorferry {

namespace {

bool has_any(std::string_view name, std::initializer_list<const char*> parts) {
  return std::any_of(parts.begin(), parts.end(),
                     [&](const char* part) { return contains(name, part); });
}

}  // namespace

bool decides_experts(std::string_view name) {
  return has_any(name, {"MoeBlock_0.gate.bias", "e_score_correction_bias", "tid2eid",
                        "ffn.gate.bias", "routed_experts.gate.bias", "router_bias"});
}

bool keeps_precision(std::string_view name) {
  return decides_experts(name) ||
         has_any(name, {".gate.bias", ".router.bias", ".A_log", ".dt_bias"});
}

DType output_dtype(const TensorInfo& tensor, std::optional<DType> wanted) {
  if (!wanted || !is_float(tensor.dtype)) return tensor.dtype;
  const bool widens = size_of(*wanted) > size_of(tensor.dtype);
  return widens || !keeps_precision(tensor.name) ? *wanted : tensor.dtype;
}

}  // namespace tensorferry
