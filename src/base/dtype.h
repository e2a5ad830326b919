#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace tensorferry {

enum class DType : uint8_t {
  kBool,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
  kFloat8E4M3,
  kFloat8E5M2,
  kFloat8E4M3Fnuz,
  kFloat8E5M2Fnuz,
  kFloat8E8M0,
  kComplex64,
  kComplex128,
};

int64_t size_of(DType dtype);
bool is_float(DType dtype);
// A float of 16 bits or more. Narrower ones are quantised, and mean little without their scales.
bool is_plain_float(DType dtype);
// The float type that holds every value of both.
DType common_type(DType a, DType b);

// The largest relative error of rounding to a float type.
double roundoff_of(DType dtype);

// NumPy's spelling, which zarr3 and config.json share.
std::string_view name_of(DType dtype);
// Empty where safetensors has no such type.
std::string_view safetensors_name_of(DType dtype);

std::optional<DType> dtype_from_name(std::string_view name);
std::optional<DType> dtype_from_safetensors(std::string_view name);
// A NumPy type code without its byte order, such as "f4".
std::optional<DType> dtype_from_code(std::string_view code);

// A type that weights can be cast to, as a user spells it. `setting` names the option in errors.
DType parse_weight_dtype(std::string_view text, std::string_view setting);

}  // namespace tensorferry
