#include "bindings/array.h"

#include <nanobind/ndarray.h>

#include "base/error.h"

namespace tensorferry::python {
namespace {

nb::module_ helpers() { return nb::module_::import_("tensorferry.arrays"); }

Array describe(nb::object numpy, DType dtype) {
  Array array{std::move(numpy)};
  const nb::object address = array.numpy.attr("ctypes").attr("data");
  array.data = static_cast<std::byte*>(PyLong_AsVoidPtr(address.ptr()));
  array.dtype = dtype;
  array.shape = shape_from(array.numpy.attr("shape"));
  if (nb::cast<bool>(array.numpy.attr("flags").attr("c_contiguous"))) {
    array.strides = c_strides(array.shape);
  } else {
    array.strides = shape_from(array.numpy.attr("strides"));
    for (int64_t& stride : array.strides) stride /= size_of(dtype);
  }
  return array;
}

}  // namespace

Box box_from(nb::handle ranges) {
  Box box;
  for (const nb::handle range : ranges) {
    box.start.push_back(nb::cast<int64_t>(range[0]));
    box.size.push_back(nb::cast<int64_t>(range[1]) - box.start.back());
  }
  return box;
}

Shape shape_from(nb::handle sizes) {
  Shape shape;
  for (const nb::handle size : sizes) shape.push_back(nb::cast<int64_t>(size));
  return shape;
}

Array array_from(nb::handle array, std::string_view name, Strides strides) {
  const nb::object numpy =
      helpers().attr("_readable")(array, to_python(name), strides == Strides::kCOrder);
  return describe(numpy, dtype_from(numpy.attr("dtype"), name));
}

Array new_array(DType dtype, const Shape& shape) {
  return describe(helpers().attr("empty")(to_tuple(shape), numpy_dtype(dtype)), dtype);
}

nb::object wrap_array(std::byte* data, DType dtype, const Shape& shape,
                      std::shared_ptr<const void> owner) {
  const auto bytes = static_cast<size_t>(element_count(shape) * size_of(dtype));
  if (bytes == 0) return new_array(dtype, shape).numpy;
  using Owner = std::shared_ptr<const void>;
  const nb::capsule holder(new Owner(std::move(owner)),
                           [](void* held) noexcept { delete static_cast<Owner*>(held); });
  return nb::cast(nb::ndarray<nb::numpy, uint8_t>(data, {bytes}, holder))
      .attr("view")(numpy_dtype(dtype))
      .attr("reshape")(to_tuple(shape));
}

nb::object numpy_dtype(DType dtype) {
  return helpers().attr("to_dtype")(to_python(name_of(dtype)));
}

DType dtype_from(nb::handle dtype, std::string_view name) {
  const std::string spelling = text_from(helpers().attr("to_dtype")(dtype).attr("name"));
  if (const std::optional<DType> known = dtype_from_name(spelling)) return *known;
  fail("{} is {}, which tensorferry cannot hold. Cast it to a common number type.", name, spelling);
}

nb::tuple to_tuple(const Shape& shape) {
  nb::list sizes;
  for (const int64_t size : shape) sizes.append(size);
  return nb::tuple(sizes);
}

}  // namespace tensorferry::python
