#include "model/blocks/fp8_scales.h"

#include <fnmatch.h>

#include <algorithm>
#include <set>

#include "model/family.h"
#include "model/number_list.h"

namespace tensorferry {
namespace {

bool is_unquantized(const std::string& tensor, const Strings& patterns) {
  for (const std::string& module : split(tensor, '.')) {
    for (const std::string& pattern : patterns) {
      if (fnmatch(pattern.c_str(), module.c_str(), 0) == 0) return true;
    }
  }
  return false;
}

// None where a kernel has a single scale.
Shape fp8_block_sizes(const ModelSettings& settings) {
  const ModelKey key = "weight_block_size"_key;
  Shape sizes =
      settings.text(key).starts_with('[') ? number_list(settings, key) : Shape{settings.count(key)};
  std::erase(sizes, 0);
  return sizes;
}

bool stacks_kernels(const Dim& dim) { return dim.is_slot && dim.logical != kActivationsAxis; }

Shape shape_of_block_scales(const Dims& dims, const Shape& shape, const Shape& blocks) {
  const bool has_size_for_each =
      std::ssize(dims) - std::ranges::count_if(dims, stacks_kernels) == std::ssize(blocks);
  Shape scales;
  size_t next = 0;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (stacks_kernels(dims[axis])) {
      scales.push_back(shape[axis]);
    } else if (!blocks.empty()) {
      // An axis that is shorter than a block has a scale for each entry.
      const int64_t block = blocks[has_size_for_each ? next++ : 0];
      scales.push_back(shape[axis] < block ? shape[axis] : shape[axis] / block);
    }
  }
  return scales;
}

Dims fp8_scale_dims(const Weight& kernel, const Shape& scales) {
  Dims dims;
  for (const Dim& dim : kernel.dims) {
    if (stacks_kernels(dim)) {
      dims.push_back(dim);
    } else if (scales.size() == kernel.dims.size()) {
      const int64_t extent = scales[dims.size()];
      dims.push_back({extent == 1 ? "" : dim.logical, extent});
    }
  }
  return dims;
}

}  // namespace

bool is_fp8_name(const std::string& text) {
  return is_one_of(lowercase(text), {"float8_e4m3fn", "fp8"});
}

bool has_fp8_weight_dtype(const Settings& settings) {
  return is_fp8_name(settings.text("weight_dtype"));
}

bool stores_fp8(const Model& model) {
  return (model.architecture.family->maxtext.has_fp8_scales &&
          has_fp8_weight_dtype(model.settings)) ||
         (ModelSettings(model.settings).flag("fp8_moe"_key) &&
          model.architecture.experts() != nullptr);
}

std::optional<Shape> fp8_scales_shape(const Settings& settings, const Weight& kernel,
                                      const Shape& shape) {
  if (kernel.input_dims == 0 || kernel.role.tower != Tower::kNone) return std::nullopt;
  const ModelSettings own(settings);
  if (kernel.role.is_of_routed_expert() && own.flag("fp8_moe"_key)) {
    Shape scales = shape;
    scales[std::ranges::find_if_not(kernel.dims, stacks_kernels) - kernel.dims.begin()] = 1;
    return scales;
  }
  if (!has_fp8_weight_dtype(settings) ||
      is_unquantized(kernel.maxtext.name, own.list("unquantized_modules"_key)))
    return std::nullopt;
  return shape_of_block_scales(kernel.dims, shape, fp8_block_sizes(own));
}

std::vector<Weight> weights_with_fp8_scales(const Model& model) {
  std::vector<Weight> weights = weights_of(model);
  if (!stores_fp8(model)) return weights;
  WeightList scales(model);
  // Several weights can be parts of one kernel.
  std::set<std::pair<int64_t, std::string>> seen;
  for (const Weight& kernel : weights) {
    const std::string& name = kernel.maxtext.name;
    const std::optional<Shape> shape =
        fp8_scales_shape(model.settings, kernel, kernel.maxtext.shape);
    if (!shape || !seen.emplace(kernel.layer, name).second) continue;
    Role role;
    role.module = kernel.role.name() + kFp8ScaleSuffix;
    scales.enter({kernel.layer});
    Module(scales).vector({role, name + kFp8ScaleSuffix, ""}, fp8_scale_dims(kernel, *shape));
  }
  for (Weight& scale : scales.take()) weights.push_back(std::move(scale));
  return weights;
}

}  // namespace tensorferry
