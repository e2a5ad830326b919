#include "mesh/mesh.h"

#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "config/settings/scaling.h"

namespace tensorferry {
namespace {

// The name that an axis's size goes by. An axis that has no setting has a place in a list.
std::string size_name(const std::string& level, const std::string& axis) {
  return is_sized(axis) ? parallelism_key(level, axis)
                        : fmt::format("{}_parallelism[{}]", level, axis);
}

int64_t stated_size(const Settings& settings, const std::string& level, const Strings& axes,
                    size_t index) {
  if (const std::string key = size_name(level, axes[index]); is_sized(axes[index]))
    return settings.integer(key) == -1 ? -1 : settings.positive(key);
  const std::string key = level + "_parallelism";
  const Json& list = settings[key];
  if (!list.is_array() || list.size() != axes.size()) return 1;
  const Json& size = list[index];
  if (!size.is_number_integer() || (size < 1 && size != -1) || size > kMaxDevices)
    fail("{}={} must hold sizes of at least 1, or one -1.", key, settings.text(key));
  return size.get<int64_t>();
}

}  // namespace

std::string Split::problem(const std::string& what, int64_t extent) const {
  return fmt::format("{} is {}, which the mesh would cut into {} ({})", what, extent, shards,
                     join(causes, " "));
}

Mesh::Mesh(const Settings& settings, const Settings& preset, std::optional<int64_t> devices)
    : Mesh(settings, AxisRules(settings, preset), devices) {}

Mesh::Mesh(const Settings& settings, AxisRules rules, std::optional<int64_t> devices)
    : rules_(std::move(rules)) {
  const int64_t stated_slices = settings.integer("num_slices");
  const int64_t slices =
      resolve(settings, "dcn", stated_slices > 0 ? std::optional(stated_slices) : std::nullopt);
  if (devices && *devices % slices != 0) {
    throw MeshError(
        fmt::format("{} devices do not divide into the {} slices that the dcn settings make",
                    *devices, slices));
  }
  devices_ =
      slices * resolve(settings, "ici", devices ? std::optional(*devices / slices) : std::nullopt);
  if (devices_ > kMaxDevices) throw MeshError("the mesh has more than 2^31 devices");
}

// Returns the product of one level's sizes.
int64_t Mesh::resolve(const Settings& settings, const std::string& level,
                      std::optional<int64_t> total) {
  std::map<std::string, int64_t> sizes;
  Strings open;
  Strings stated;
  int64_t product = 1;
  const Strings& axes = rules_.mesh_axes();
  for (size_t index = 0; index < axes.size(); ++index) {
    const std::string key = size_name(level, axes[index]);
    const int64_t size = stated_size(settings, level, axes, index);
    if (size == -1) {
      open.push_back(key);
      continue;
    }
    product *= sizes[key] = size;
    if (product > kMaxDevices) throw MeshError("the mesh has more than 2^31 devices");
    if (sizes[key] > 1) stated.push_back(fmt::format("{}={}", key, sizes[key]));
  }
  if (open.size() > 1)
    throw MeshError(fmt::format("only one axis may be -1, but {} are", join(open, " and ")));
  if (total && (open.empty() ? *total != product : *total % product != 0)) {
    throw MeshError(fmt::format("the {} sizes ({}) multiply to {}, which does not {} the {} {}",
                                level, stated.empty() ? "all 1" : join(stated, " "), product,
                                open.empty() ? "equal" : "divide", *total,
                                level == "ici" ? "devices of a slice" : "slices"));
  }
  if (total && !open.empty()) sizes[open[0]] = *total / product;
  for (const std::string& axis : rules_.mesh_axes()) {
    const auto size = sizes.find(size_name(level, axis));
    if (size == sizes.end() || size->second == 1) continue;
    axes_[axis].shards *= size->second;
    axes_[axis].causes.push_back(fmt::format("{}={}", size->first, size->second));
  }
  return total.value_or(product);
}

Strings Mesh::active_axes() const {
  Strings axes;
  for (const auto& [name, split] : axes_) axes.push_back(fmt::format("{}={}", name, split.shards));
  return axes;
}

Split Mesh::split_on_all(const Strings& axes) const {
  Split whole;
  for (const std::string& axis : axes) {
    const Split one = split_on(axis);
    whole.shards *= one.shards;
    whole.causes.insert(whole.causes.end(), one.causes.begin(), one.causes.end());
  }
  return whole;
}

std::vector<Split> Mesh::splits(const Strings& logical) const {
  if (axes_.empty()) return std::vector<Split>(logical.size());
  std::vector<Split> result;
  for (const Strings& axes : rules_.place(logical)) result.push_back(split_on_all(axes));
  return result;
}

}  // namespace tensorferry
