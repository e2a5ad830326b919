#include "mesh/axis_rules.h"

#include <algorithm>

#include "base/error.h"
#include "config/settings/builtin.h"
#include "config/settings/scaling.h"
#include "config/settings/settings.h"

namespace tensorferry {
namespace {

constexpr const char* kReplaces = "override_logical_axis_rules";

}  // namespace

bool is_sized(const std::string& axis) {
  return find_declaration(parallelism_key("ici", axis)) != nullptr;
}

AxisRules::AxisRules(const Settings& settings, const Settings& preset)
    : mesh_axes_(settings.list("mesh_axes")) {
  if (const std::string name = settings.text("custom_mesh_and_rule"); !name.empty()) {
    const auto file = builtin_file("custom_mesh_and_rule/" + name + ".yml");
    if (!file) fail("custom_mesh_and_rule={} is none of MaxText's. Correct the name.", name);
    const Settings custom = settings.with(*file);
    mesh_axes_ = custom.list("mesh_axes");
    lay_over(custom);
    return;
  }
  const Settings base;
  const bool has_own = settings.spelling(kAxisRulesKey) != preset.spelling(kAxisRulesKey);
  if (!has_own || !settings.flag(kReplaces)) {
    if (!preset.flag(kReplaces)) lay_over(base);
    if (preset.spelling(kAxisRulesKey) != base.spelling(kAxisRulesKey)) lay_over(preset);
  }
  if (has_own) lay_over(settings);
}

// New rules replace the earlier ones of the same name, and go last.
void AxisRules::lay_over(const Settings& source) {
  const auto added = source.rules(kAxisRulesKey);
  for (const auto& rule : added) {
    for (const std::string& axis : rule.second) {
      if (is_one_of(axis, mesh_axes_) || is_sized(axis)) continue;
      throw MeshError(fmt::format("{} places {} on `{}`, which is no mesh axis", kAxisRulesKey,
                                  rule.first, axis));
    }
    std::erase_if(rules_, [&](const auto& old) { return old.first == rule.first; });
  }
  rules_.insert(rules_.end(), added.begin(), added.end());
}

// As in Flax: a rule applies if its axis is still unplaced and none of its mesh axes is taken.
std::vector<Strings> AxisRules::place(const Strings& logical) const {
  std::vector<Strings> result(logical.size());
  std::vector<bool> placed(logical.size());
  const auto is_taken = [&](const std::string& axis) {
    return std::any_of(result.begin(), result.end(),
                       [&](const Strings& axes) { return is_one_of(axis, axes); });
  };
  for (const auto& [name, axes] : rules_) {
    const size_t dim = std::find(logical.begin(), logical.end(), name) - logical.begin();
    if (dim == logical.size() || placed[dim] || std::any_of(axes.begin(), axes.end(), is_taken))
      continue;
    placed[dim] = true;
    result[dim] = axes;
  }
  return result;
}

}  // namespace tensorferry
