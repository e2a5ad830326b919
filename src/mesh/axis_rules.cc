#include "mesh/axis_rules.h"

#include <algorithm>

#include "base/error.h"
#include "config/settings/builtin.h"
#include "config/settings/scaling.h"
#include "config/settings/settings.h"

namespace tensorferry {
namespace {

constexpr const char* kReplaces = "override_logical_axis_rules";

// The settings with the rules that one version has in one of its files.
Settings with_rules_of(const std::string& name, MaxTextVersion version, const Settings& settings) {
  const Overrides file = builtin_file(name, version).value_or(Overrides{});
  if (!file.contains(kAxisRulesKey)) return settings;
  return settings.with({{kAxisRulesKey, file.at(kAxisRulesKey)}});
}

}  // namespace

bool is_sized(const std::string& axis) {
  return find_declaration(parallelism_key("ici", axis)) != nullptr;
}

AxisRules::AxisRules(const Settings& settings, const Settings& preset, MaxTextVersion version)
    : version_(version),
      splits_wo_on_mlp_(settings.flag("moe_wo_fsdp_on_mlp")),
      mesh_axes_(settings.list("mesh_axes")) {
  if (const std::string name = settings.text("custom_mesh_and_rule"); !name.empty()) {
    const std::string path = "custom_mesh_and_rule/" + name + ".yml";
    if (!builtin_file(path, version_)) version_ = MaxTextVersion::k0_2_7;
    const auto file = builtin_file(path, version_);
    if (!file) fail("custom_mesh_and_rule={} is none of MaxText's. Correct the name.", name);
    const Settings custom = settings.with(*file);
    mesh_axes_ = custom.list("mesh_axes");
    lay_over(custom);
    return;
  }
  const Settings base;
  const bool has_own = settings.spelling(kAxisRulesKey) != preset.spelling(kAxisRulesKey);
  if (!has_own || !settings.flag(kReplaces)) {
    if (!preset.flag(kReplaces)) lay_over(with_rules_of("base.yml", version, base));
    if (preset.spelling(kAxisRulesKey) != base.spelling(kAxisRulesKey))
      lay_over(with_rules_of(model_file_name(preset.text("model_name")), version, preset));
  }
  if (has_own) lay_over(settings);
}

// New rules replace the earlier ones of the same name, and go last.
void AxisRules::lay_over(const Settings& source) {
  const auto added = source.rules(kAxisRulesKey);
  for (const auto& rule : added) {
    for (const std::string& axis : rule.second) {
      // MaxText's own files still name axes that it has retired, and it takes those for 1.
      if (is_one_of(axis, mesh_axes_) || is_known_key(parallelism_key("ici", axis))) continue;
      throw MeshError(fmt::format("{} places {} on `{}`, which is no mesh axis", kAxisRulesKey,
                                  rule.first, axis));
    }
    std::erase_if(rules_, [&](const auto& old) { return old.first == rule.first; });
  }
  rules_.insert(rules_.end(), added.begin(), added.end());
}

Strings AxisRules::logical_of(const std::string& tensor, Strings logical) const {
  if (version_ < MaxTextVersion::k0_2_7) return logical;
  const auto rename = [&](const char* from, const char* to) {
    std::replace(logical.begin(), logical.end(), std::string(from), std::string(to));
  };
  // Linear attention has a name of its own only under rules that place it.
  const auto is_gdn_rule = [](const auto& rule) { return rule.first == "embed_gdn"; };
  if (is_one_of("gdn_head", logical) && std::any_of(rules_.begin(), rules_.end(), is_gdn_rule))
    rename("embed", "embed_gdn");
  if (contains(lowercase(tensor), "attention") || contains(tensor, "attn"))
    rename("embed", "embed_attn");
  if (contains(tensor, ".gate.")) rename("embed_moe", "embed_router");
  if (splits_wo_on_mlp_ && tensor.ends_with(".wo")) {
    rename("mlp_moe", "mlp_moe_out");
    rename("embed_moe", "embed_moe_out");
  }
  return logical;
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
