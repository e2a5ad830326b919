#include "base/dtype.h"

#include <array>

#include "base/error.h"
#include "base/text.h"

namespace tensorferry {
namespace {

struct Description {
  DType dtype;
  int64_t size;
  bool is_float;
  std::string_view name, safetensors, code;
};

// In the order of the enum.
constexpr auto kTypes = std::to_array<Description>({
    {DType::kBool, 1, false, "bool", "BOOL", "b1"},
    {DType::kInt8, 1, false, "int8", "I8", "i1"},
    {DType::kInt16, 2, false, "int16", "I16", "i2"},
    {DType::kInt32, 4, false, "int32", "I32", "i4"},
    {DType::kInt64, 8, false, "int64", "I64", "i8"},
    {DType::kUInt8, 1, false, "uint8", "U8", "u1"},
    {DType::kUInt16, 2, false, "uint16", "U16", "u2"},
    {DType::kUInt32, 4, false, "uint32", "U32", "u4"},
    {DType::kUInt64, 8, false, "uint64", "U64", "u8"},
    {DType::kFloat16, 2, true, "float16", "F16", "f2"},
    {DType::kBFloat16, 2, true, "bfloat16", "BF16", ""},
    {DType::kFloat32, 4, true, "float32", "F32", "f4"},
    {DType::kFloat64, 8, true, "float64", "F64", "f8"},
    {DType::kFloat8E4M3, 1, true, "float8_e4m3fn", "F8_E4M3", ""},
    {DType::kFloat8E5M2, 1, true, "float8_e5m2", "F8_E5M2", ""},
    {DType::kFloat8E4M3Fnuz, 1, true, "float8_e4m3fnuz", "F8_E4M3FNUZ", ""},
    {DType::kFloat8E5M2Fnuz, 1, true, "float8_e5m2fnuz", "F8_E5M2FNUZ", ""},
    {DType::kFloat8E8M0, 1, true, "float8_e8m0fnu", "F8_E8M0", ""},
    {DType::kComplex64, 8, false, "complex64", "C64", "c8"},
    {DType::kComplex128, 16, false, "complex128", "", "c16"},
});

const Description& describe(DType dtype) { return kTypes.at(static_cast<size_t>(dtype)); }

std::optional<DType> find(std::string_view Description::*spelling, std::string_view name) {
  for (const Description& type : kTypes) {
    if (!name.empty() && type.*spelling == name) return type.dtype;
  }
  return std::nullopt;
}

}  // namespace

int64_t size_of(DType dtype) { return describe(dtype).size; }
bool is_float(DType dtype) { return describe(dtype).is_float; }
std::string_view name_of(DType dtype) { return describe(dtype).name; }
std::string_view safetensors_name_of(DType dtype) { return describe(dtype).safetensors; }

bool is_plain_float(DType dtype) { return is_float(dtype) && size_of(dtype) > 1; }

DType common_type(DType a, DType b) {
  if (a == b) return a;
  return a == DType::kFloat64 || b == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
}

double roundoff_of(DType dtype) {
  if (size_of(dtype) >= 4) return 0x1p-24;  // Nothing here computes in more than float32.
  if (size_of(dtype) == 1) return 0x1p-3;
  return dtype == DType::kFloat16 ? 0x1p-11 : 0x1p-8;
}

std::optional<DType> dtype_from_name(std::string_view name) {
  return find(&Description::name, name);
}

std::optional<DType> dtype_from_safetensors(std::string_view name) {
  return find(&Description::safetensors, name);
}

std::optional<DType> dtype_from_code(std::string_view code) {
  return find(&Description::code, code);
}

DType parse_weight_dtype(std::string_view text, std::string_view setting) {
  const std::string name = lowercase(text);
  if (name == "float32" || name == "f32" || name == "fp32") return DType::kFloat32;
  if (name == "bfloat16" || name == "bf16") return DType::kBFloat16;
  if (name == "float16" || name == "f16" || name == "fp16") return DType::kFloat16;
  fail("{}: weights cannot be cast to '{}'. Use float32, bfloat16 or float16.", setting, text);
}

}  // namespace tensorferry
