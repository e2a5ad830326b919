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

Dims fp8_scale_dims(const Weight& kernel, const Shape& blocks) {
  const auto stacks = [](const Dim& dim) { return dim.is_slot && dim.logical != kActivationsAxis; };
  const bool has_size_for_each =
      std::ssize(kernel.dims) - std::count_if(kernel.dims.begin(), kernel.dims.end(), stacks) ==
      std::ssize(blocks);
  Dims dims;
  size_t next = 0;
  for (size_t axis = 0; axis < kernel.dims.size(); ++axis) {
    const Dim& dim = kernel.dims[axis];
    if (stacks(dim)) {
      dims.push_back(dim);
    } else if (!blocks.empty()) {
      // An axis that is shorter than a block has a scale for each entry.
      const int64_t block = blocks[has_size_for_each ? next++ : 0];
      const int64_t extent = kernel.maxtext.shape[axis];
      dims.push_back(
          {extent / block == 1 ? "" : dim.logical, extent < block ? extent : extent / block});
    }
  }
  return dims;
}

}  // namespace

bool stores_fp8(const Model& model) {
  return model.architecture.family->maxtext.has_fp8_scales &&
         model.settings.text("weight_dtype").starts_with("float8");
}

void add_fp8_scales(const Model& model, std::vector<Weight>& weights) {
  const ModelSettings settings(model.settings);
  const Strings unquantized = settings.list("unquantized_modules"_key);
  const Shape blocks = fp8_block_sizes(settings);
  WeightList scales(model);
  // Several weights can be parts of one kernel.
  std::set<std::pair<int64_t, std::string>> seen;
  for (const Weight& kernel : weights) {
    const std::string& name = kernel.maxtext.name;
    if (kernel.input_dims == 0 || kernel.role.tower != Tower::kNone ||
        is_unquantized(name, unquantized) || !seen.emplace(kernel.layer, name).second)
      continue;
    Role role;
    role.module = kernel.role.name() + kFp8ScaleSuffix;
    scales.enter({kernel.layer});
    Module(scales).vector({role, name + kFp8ScaleSuffix, ""}, fp8_scale_dims(kernel, blocks));
  }
  for (Weight& scale : scales.take()) weights.push_back(std::move(scale));
}

}  // namespace tensorferry
