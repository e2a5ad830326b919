#pragma once

#include <tensorferry/types.h>

#include <cstdint>
#include <optional>
#include <string_view>

namespace tensorferry {

// The float type that holds every value of both.
DType common_type(DType a, DType b);

// The largest relative error of rounding to a float type.
double roundoff_of(DType dtype);

// Empty where safetensors has no such type.
std::string_view safetensors_name_of(DType dtype);

std::optional<DType> dtype_from_safetensors(std::string_view name);
// A NumPy type code without its byte order, such as "f4".
std::optional<DType> dtype_from_code(std::string_view code);

}  // namespace tensorferry
