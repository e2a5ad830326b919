#pragma once

#include <cstddef>
#include <memory>

#include "base/dtype.h"
#include "base/shape.h"
#include "bindings/binding.h"

// Arrays in and out. All of these need the GIL, as does copying or destroying an Array.
namespace tensorferry::python {

struct Array {
  nb::object numpy;  // Keeps `data` alive. Return this to Python.
  std::byte* data = nullptr;
  DType dtype = DType::kFloat32;
  Shape shape;
  Shape strides;  // In elements.

  int64_t bytes() const { return element_count(shape) * size_of(dtype); }
};

enum class Strides : uint8_t {
  kCOrder,  // Any other array is copied.
  kAny,     // Zero and negative ones too.
};

// A NumPy, JAX or PyTorch array, to be read. It is copied only if it is not in host memory.
// `name` is for errors.
Array array_from(nb::handle array, std::string_view name, Strides strides = Strides::kCOrder);

// Uninitialised, in C order, and aligned so that JAX can take it without a copy.
Array new_array(DType dtype, const Shape& shape);

// A NumPy array over `data`, in C order. It holds `owner` for as long as it or a view lives.
nb::object wrap_array(std::byte* data, DType dtype, const Shape& shape,
                      std::shared_ptr<const void> owner);

nb::object numpy_dtype(DType dtype);
// From a name, or a NumPy, JAX or PyTorch dtype.
DType dtype_from(nb::handle dtype, std::string_view name);
nb::tuple to_tuple(const Shape& shape);

Shape shape_from(nb::handle sizes);
// From a (start, stop) for each axis.
Box box_from(nb::handle ranges);

}  // namespace tensorferry::python
