#include "rollout/aliases.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/error.h"
#include "rollout/options.h"
#include "rollout/stacking.h"

namespace tensorferry {
namespace {

constexpr std::string_view kLocal = "decoder.layers.local_layers.";
constexpr std::string_view kGlobal = "decoder.layers.global_layer.";
constexpr std::string_view kLeftOver = "decoder.layers_remainder.local_layers.";

std::vector<size_t> all_axes(const Tensor& tensor) {
  std::vector<size_t> axes(tensor.shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

// The (cycles, places) that the local layers have from this axis on. One, if it is the scan axis.
std::set<Shape> nestings(const WeightTree& tree, size_t axis) {
  std::set<Shape> found;
  for (const auto& [name, tensor] : tree.tensors) {
    if (!name.starts_with(kLocal)) continue;
    if (tensor.shape.size() < 3) {
      fail("{} is {}, which has no room for two scan axes. Check the source.", tensor.name,
           format_shape(tensor.shape));
    }
    found.insert({tensor.shape[axis], tensor.shape[axis + 1]});
  }
  return found;
}

size_t nested_axis(const WeightTree& tree, const ModelRequest& request) {
  const int64_t stated = stated_settings(request).integer("param_scan_axis");
  if (stated != 0 && stated != 1) fail("with local_layers, param_scan_axis must be 0 or 1.");
  const bool is_stated = request.overrides.contains("param_scan_axis");
  if (nestings(tree, stated).size() <= 1) return stated;
  if (!is_stated && nestings(tree, 1 - stated).size() == 1) return 1 - stated;
  fail("the tensors of {} disagree about their layers. Check param_scan_axis.", kLocal);
}

}  // namespace

Tensor Aliases::add(std::string name, Alias alias) {
  Tensor tensor{{name, alias.stored.dtype}};
  for (const size_t axis : alias.axes) tensor.shape.push_back(alias.stored.shape[axis]);
  by_name_[std::move(name)] = std::move(alias);
  return tensor;
}

void Aliases::split_nested_cycles(WeightTree& tree, ModelRequest& request) {
  const auto is_nested = [](const auto& entry) {
    return entry.first.starts_with(kLocal) || entry.first.starts_with(kGlobal);
  };
  if (std::none_of(tree.tensors.begin(), tree.tensors.end(), is_nested)) return;
  const size_t axis = nested_axis(tree, request);
  const std::set<Shape> nesting = nestings(tree, axis);
  if (!nesting.empty()) {
    request.overrides.emplace(kCycleKey, format_setting(nesting.begin()->back() + 1));
    request.overrides.emplace("param_scan_axis", std::to_string(axis));
  }
  const Settings settings =
      request.name().empty()
          ? stated_settings(request)
          : settings_of({{"model_name", request.name()}}, request.file).with(request.overrides);
  const int64_t cycle = settings.positive(kCycleKey);
  if (!nesting.empty() && nesting.begin()->back() + 1 != cycle) {
    fail("{}={}, but local_layers and global_layer make a cycle of {}. Leave that setting out.",
         kCycleKey, cycle, nesting.begin()->back() + 1);
  }

  const auto place = [&](const std::string& name, Tensor tensor) {
    if (tree.tensors.emplace(name, std::move(tensor)).second) return;
    fail("the source has {} in two forms. Give only one.", name);
  };
  for (const auto& [name, tensor] : std::exchange(tree.tensors, {})) {
    const bool is_left_over = name.starts_with(kLeftOver) && tensor.shape.size() > axis;
    if (!is_left_over && !name.starts_with(kLocal)) {
      place(replace_all(name, kGlobal, fmt::format("decoder.layers.layer_{}.", cycle - 1)), tensor);
      continue;
    }
    const size_t places = is_left_over ? axis : axis + 1;
    for (int64_t slot = 0; slot < tensor.shape[places]; ++slot) {
      Alias alias{tensor, all_axes(tensor), Shape(tensor.shape.size(), 0)};
      std::erase(alias.axes, places);
      alias.origin[places] = slot;
      place(replace_all(name, ".local_layers.", fmt::format(".layer_{}.", slot)),
            add(fmt::format("{} (place {})", tensor.name, slot), std::move(alias)));
    }
  }
}

void Aliases::turn_late_axes(WeightTree& tree, size_t scan_axis) {
  for (auto& [name, tensor] : tree.tensors) {
    if (scan_axis < 2 || tensor.shape.size() < 3 || !Stacking::is_stacked(name)) continue;
    Alias alias{tensor, all_axes(tensor), Shape(tensor.shape.size(), 0)};
    const auto layers = std::find(alias.axes.begin(), alias.axes.end() - 1, scan_axis);
    std::rotate(alias.axes.begin() + 1, layers, layers + 1);
    tensor = add(tensor.name, std::move(alias));
  }
}

std::vector<Tensor> Aliases::stored(const std::vector<Tensor>& aliased) {
  std::vector<Tensor> tensors;
  std::map<std::string, size_t> numbers;
  by_source_.clear();
  for (const Tensor& tensor : aliased) {
    Alias& alias = by_source_.emplace_back(
        by_name_.contains(tensor.name)
            ? by_name_.at(tensor.name)
            : Alias{tensor, all_axes(tensor), Shape(tensor.shape.size(), 0)});
    alias.number = numbers.emplace(alias.stored.name, tensors.size()).first->second;
    if (alias.number == tensors.size()) tensors.push_back(alias.stored);
  }
  return tensors;
}

void Aliases::resolve(Move& move) const {
  const Alias& alias = by_source_[move.source];
  const Placement aliased = move.from;
  move.source = alias.number;
  move.from.origin = alias.origin;
  move.from.axes.assign(alias.origin.size(), {});
  for (size_t axis = 0; axis < alias.axes.size(); ++axis) {
    move.from.origin[alias.axes[axis]] = aliased.origin[axis];
    move.from.axes[alias.axes[axis]] = aliased.axes[axis];
  }
}

}  // namespace tensorferry
