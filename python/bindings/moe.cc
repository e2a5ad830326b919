#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "base/error.h"
#include "bindings/array.h"
#include "moe/group_rules.h"
#include "moe/mxfp8.h"

namespace tensorferry::python {
namespace {

using namespace nb::literals;
using moe::ScaleLayout;
using Sizes = std::optional<Shape>;  // None for plain scales.

uint8_t* bytes_of(const Array& array) { return reinterpret_cast<uint8_t*>(array.data); }

Array checked_array(nb::handle given, std::string_view name, std::initializer_list<DType> dtypes,
                    size_t rank) {
  Array array = array_from(given, name);
  if (std::find(dtypes.begin(), dtypes.end(), array.dtype) == dtypes.end()) {
    std::string expected;
    for (const DType dtype : dtypes) {
      expected += fmt::format("{}{}", expected.empty() ? "" : " or ", name_of(dtype));
    }
    fail("expected {} to have dtype {}, but it has {}.", name, expected, name_of(array.dtype));
  }
  if (array.shape.size() != rank) {
    fail("expected {} to have rank {}, but its shape is {}.", name, rank,
         format_shape(array.shape));
  }
  return array;
}

Array scales_from(nb::handle scales, size_t rank) {
  return checked_array(scales, "scales", {DType::kUInt8, DType::kFloat8E8M0}, rank);
}

ScaleLayout layout_of(const Shape& shape, const Sizes& sizes, bool colwise) {
  const moe::BlockedMatrix matrix = {shape.at(0), shape.at(1), colwise};
  return sizes ? ScaleLayout::grouped(matrix, *sizes) : ScaleLayout::plain(matrix);
}

Shape scale_shape(const ScaleLayout& layout) {
  if (layout.swizzled()) return {layout.bytes()};
  return {layout.matrix().scale_rows(), layout.matrix().scale_columns()};
}

nb::tuple quantize(nb::handle x, const Sizes& sizes, const std::string& format_name, bool colwise,
                   nb::handle threads) {
  const moe::Format format = moe::parse_format(format_name);
  const Array values =
      checked_array(x, "x", {DType::kFloat32, DType::kBFloat16, DType::kFloat16}, 2);
  const ScaleLayout layout = layout_of(values.shape, sizes, colwise);
  const int thread_count = resources_from(nb::none(), threads).threads;
  const Array data = new_array(DType::kUInt8, values.shape);
  const Array scales = new_array(DType::kUInt8, scale_shape(layout));
  {
    const nb::gil_scoped_release released;
    moe::quantize(values.data, values.dtype, layout, format, bytes_of(data),
                  std::span(bytes_of(scales), scales.bytes()), thread_count);
  }
  return nb::make_tuple(data.numpy, scales.numpy);
}

Array output_for(nb::handle out, const Array& data, const Array& scales) {
  if (out.is_none()) return new_array(DType::kFloat32, data.shape);
  Array array = checked_array(out, "out", {DType::kFloat32}, 2);
  const auto overlaps = [&](const Array& input) {
    return array.data < input.data + input.bytes() && input.data < array.data + array.bytes();
  };
  if (!array.numpy.is(out) || !nb::cast<bool>(out.attr("flags").attr("writeable")) ||
      array.shape != data.shape || overlaps(data) || overlaps(scales)) {
    fail(
        "expected out to be a writable NumPy array of shape {}, in C order and apart from the "
        "inputs.",
        format_shape(data.shape));
  }
  return array;
}

nb::object dequantize(nb::handle given_data, nb::handle given_scales, const Sizes& sizes,
                      const std::string& format_name, bool colwise, nb::handle out,
                      nb::handle threads) {
  const moe::Format format = moe::parse_format(format_name);
  const Array data = checked_array(given_data, "data", {DType::kUInt8, format.dtype}, 2);
  const Array scales = scales_from(given_scales, sizes ? 1 : 2);
  const ScaleLayout layout = layout_of(data.shape, sizes, colwise);
  if (!sizes && scales.shape != scale_shape(layout)) {
    fail("expected scales of shape {} for data of shape {} with colwise={}, but they have {}.",
         format_shape(scale_shape(layout)), format_shape(data.shape), colwise ? "True" : "False",
         format_shape(scales.shape));
  }
  const int thread_count = resources_from(nb::none(), threads).threads;
  const Array values = output_for(out, data, scales);
  {
    const nb::gil_scoped_release released;
    moe::dequantize(bytes_of(data), std::span(bytes_of(scales), scales.bytes()), layout, format,
                    reinterpret_cast<float*>(values.data), thread_count);
  }
  return values.numpy;
}

nb::object swizzle(nb::handle scales, bool colwise) {
  const Array plain = scales_from(scales, 2);
  const moe::ScaleMatrix matrix = {plain.shape[0], plain.shape[1], colwise};
  const Array swizzled = new_array(DType::kUInt8, {matrix.swizzled_bytes()});
  if (plain.bytes() > 0) moe::swizzle(bytes_of(plain), matrix, bytes_of(swizzled));
  return swizzled.numpy;
}

nb::object unswizzle(nb::handle scales, const Shape& shape, bool colwise) {
  const Array swizzled = scales_from(scales, 1);
  checked_bytes(shape, 1, "the scale matrix");
  const moe::ScaleMatrix matrix = {shape.at(0), shape.at(1), colwise};
  if (swizzled.bytes() < matrix.swizzled_bytes()) {
    fail("the scale buffer is too short: expected at least {} bytes for shape {}, but it has {}.",
         matrix.swizzled_bytes(), format_shape(shape), swizzled.bytes());
  }
  const Array plain = new_array(DType::kUInt8, shape);
  if (plain.bytes() > 0) moe::unswizzle(bytes_of(swizzled), matrix, bytes_of(plain));
  return plain.numpy;
}

Shape scale_offsets(const Shape& shape, const Shape& sizes, bool colwise) {
  const ScaleLayout layout = layout_of(shape, sizes, colwise);
  Shape offsets;
  for (const ScaleLayout::Group& group : layout.groups()) offsets.push_back(group.offset);
  offsets.push_back(layout.bytes());
  return offsets;
}

int64_t worst_case_bytes(const Shape& shape, int64_t groups, bool colwise) {
  constexpr int64_t kMaxGroups = 1 << 20;
  if (groups < 1 || groups > kMaxGroups) {
    fail("expected from 1 to {} groups, not {}.", kMaxGroups, groups);
  }
  return layout_of(shape, Shape(groups, 0), colwise).worst_case_bytes();
}

auto group_rule(const std::optional<std::string>& recipe, const std::optional<Shape>& shape,
                std::optional<int64_t> alignment, std::optional<bool> exact_sum) {
  moe::RuleRequest request = {.alignment = alignment, .exact_sum = exact_sum};
  if (recipe) request.recipe = moe::parse_recipe(*recipe);
  if (shape) request.shape = {shape->at(0), shape->at(1), shape->at(2)};
  const moe::GroupRule rule = moe::make_rule(request);
  return std::tuple(rule.alignment, rule.rows, rule.exact_sum, rule.reason);
}

void define_moe(nb::module_& module) {
  module.def("quantize", quantize, "x"_a.none(), "sizes"_a.none(), "format"_a, "colwise"_a,
             "threads"_a.none());
  module.def("dequantize", dequantize, "data"_a.none(), "scales"_a.none(), "sizes"_a.none(),
             "format"_a, "colwise"_a, "out"_a.none(), "threads"_a.none());
  module.def("swizzle", swizzle, "scales"_a.none(), "colwise"_a);
  module.def("unswizzle", unswizzle, "scales"_a.none(), "shape"_a, "colwise"_a);
  module.def("scale_offsets", scale_offsets);
  module.def("worst_case_bytes", worst_case_bytes);
  module.def("group_rule", group_rule, "recipe"_a.none(), "shape"_a.none(), "alignment"_a.none(),
             "exact_sum"_a.none());
  module.def("require_recipe", [](const std::string& name) { moe::parse_recipe(name); });
  module.def("padding_alignment", [](const std::string& recipe, int64_t k, int64_t n) {
    return moe::padding_alignment(moe::parse_recipe(recipe), k, n);
  });
}

const Submodule kSubmodule("moe", define_moe);

}  // namespace
}  // namespace tensorferry::python
