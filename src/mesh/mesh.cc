#include "mesh/mesh.h"

#include <algorithm>

#include "base/error.h"

namespace tensorferry {
namespace {

constexpr const char* kRules = "logical_axis_rules";
constexpr std::string_view kSuffix = "_parallelism";
constexpr int64_t kMostDevices = int64_t{1} << 31;

// ici_pipeline_parallelism sizes the axis `stage`.
std::string axis_of(const std::string& key) {
  const size_t start = key.find('_') + 1;
  const std::string name = key.substr(start, key.size() - start - kSuffix.size());
  return name == "pipeline" ? "stage" : name;
}

}  // namespace

Mesh::Mesh(const Settings& settings, const Settings& preset, std::optional<int64_t> devices) {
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

  lay_rules_over(Settings());
  if (preset.spelling(kRules) != Settings().spelling(kRules)) lay_rules_over(preset);
  if (settings.spelling(kRules) != preset.spelling(kRules)) lay_rules_over(settings);
}

// Returns the product of one level's sizes.
int64_t Mesh::resolve(const Settings& settings, const std::string& level,
                      std::optional<int64_t> total) {
  std::map<std::string, int64_t> sizes;
  Strings open;
  Strings stated;
  int64_t product = 1;
  for (const std::string& key : Settings::keys()) {
    if (!key.starts_with(level) || !key.ends_with(kSuffix)) continue;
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
  for (const auto& [key, size] : sizes) {
    if (size == 1) continue;
    Split& axis = axes_[axis_of(key)];
    axis.pieces *= size;
    axis.causes.push_back(fmt::format("{}={}", key, size));
  }
  return total.value_or(product);
}

// New rules replace the earlier ones of the same name, and go last.
void Mesh::lay_rules_over(const Settings& source) {
  const auto added = source.rules(kRules);
  if (source.flag("override_logical_axis_rules") && !added.empty()) rules_.clear();
  for (const auto& rule : added) {
    for (const std::string& axis : rule.second) {
      const bool exists =
          axis == "stage" || Settings::is_read(fmt::format("ici_{}{}", axis, kSuffix));
      if (!exists)
        throw MeshError(
            fmt::format("{} places {} on `{}`, which is no mesh axis", kRules, rule.first, axis));
    }
    std::erase_if(rules_, [&](const auto& old) { return old.first == rule.first; });
  }
  rules_.insert(rules_.end(), added.begin(), added.end());
}

std::map<std::string, int64_t> Mesh::active_axes() const {
  std::map<std::string, int64_t> sizes;
  for (const auto& [name, split] : axes_) sizes[name] = split.pieces;
  return sizes;
}

// As in Flax: a rule applies if its axis is still unplaced and none of its mesh axes is taken.
std::vector<Split> Mesh::splits(const Strings& logical) const {
  std::vector<Split> result(logical.size());
  if (axes_.empty()) return result;
  std::vector<bool> placed(logical.size());
  Strings taken;
  for (const auto& [name, mesh_axes] : rules_) {
    const size_t dim = std::find(logical.begin(), logical.end(), name) - logical.begin();
    const auto is_taken = [&](const std::string& axis) { return is_one_of(axis, taken); };
    if (dim == logical.size() || placed[dim] ||
        std::any_of(mesh_axes.begin(), mesh_axes.end(), is_taken))
      continue;
    placed[dim] = true;
    for (const std::string& axis : mesh_axes) {
      taken.push_back(axis);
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
