#include "mesh/mesh.h"

#include <algorithm>

#include "base/error.h"
#include "config/scaling.h"

namespace tensorferry {
namespace {}  // namespace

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
  if (devices_ > kMostDevices) throw MeshError("the mesh has more than 2^31 devices");
}

// Returns the product of one level's sizes.
int64_t Mesh::resolve(const Settings& settings, const std::string& level,
                      std::optional<int64_t> total) {
  std::map<std::string, int64_t> sizes;
  Strings open;
  Strings stated;
  int64_t product = 1;
  for (const std::string& axis : rules_.mesh_axes()) {
    const std::string key = parallelism_key(level, axis);
    if (!is_sized(axis)) continue;
    if (settings.integer(key) == -1) {
      open.push_back(key);
      continue;
    }
    product *= sizes[key] = settings.positive(key);
    if (product > kMostDevices) throw MeshError("the mesh has more than 2^31 devices");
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
    const auto size = sizes.find(parallelism_key(level, axis));
    if (size == sizes.end() || size->second == 1) continue;
    axes_[axis].pieces *= size->second;
    axes_[axis].causes.push_back(fmt::format("{}={}", size->first, size->second));
  }
  return total.value_or(product);
}

std::map<std::string, int64_t> Mesh::active_axes() const {
  std::map<std::string, int64_t> sizes;
  for (const auto& [name, split] : axes_) sizes[name] = split.pieces;
  return sizes;
}

std::vector<Split> Mesh::splits(const Strings& logical) const {
  std::vector<Split> result(logical.size());
  if (axes_.empty()) return result;
  const std::vector<Strings> placed = rules_.place(logical);
  for (size_t dim = 0; dim < logical.size(); ++dim) {
    for (const std::string& axis : placed[dim]) {
      const auto found = axes_.find(axis);
      if (found == axes_.end()) continue;
      result[dim].pieces *= found->second.pieces;
      const Strings& causes = found->second.causes;
      result[dim].causes.insert(result[dim].causes.end(), causes.begin(), causes.end());
    }
  }
  return result;
}

}  // namespace tensorferry
