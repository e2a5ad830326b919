#include "convert/loading_mesh.h"

#include <algorithm>

#include "base/error.h"
#include "config/settings/scaling.h"
#include "identify/version_evidence.h"
#include "mesh/fit.h"
#include "model/presets.h"

namespace tensorferry {
namespace {

bool is_axis_size(const std::string& key) {
  return is_run_key(key) && key.ends_with("_parallelism") && !is_one_of(key, pipeline_keys());
}

Strings logical_axes(const Weight& weight, const AxisRules& rules) {
  Strings logical;
  for (const Dim& dim : weight.dims) logical.push_back(dim.logical);
  logical.resize(weight.maxtext.shape.size());
  return rules.logical_of(weight.maxtext.name, logical);
}

// The first weight of each of MaxText's tensors.
std::map<std::string, const Weight*> by_tensor(const std::vector<Weight>& weights) {
  std::map<std::string, const Weight*> first;
  for (const Weight& weight : weights) {
    if (!weight.maxtext.name.empty() && !weight.is_copy)
      first.emplace(weight.maxtext.name, &weight);
  }
  return first;
}

// The mesh that the source was trained on plays no part, but for the stages that its tree has.
Settings mesh_settings(const Model& target, const ModelRequest& request) {
  Overrides stages;
  for (const std::string& key : pipeline_keys()) stages[key] = target.settings.spelling(key);
  return find_preset(target.name()).settings(request.file).with(stages).with(request.overrides);
}

bool place_alike(const AxisRules& a, const AxisRules& b, const std::vector<Weight>& weights) {
  return a.mesh_axes() == b.mesh_axes() &&
         std::ranges::all_of(by_tensor(weights), [&](const auto& entry) {
           const Weight& weight = *entry.second;
           return a.place(logical_axes(weight, a)) == b.place(logical_axes(weight, b));
         });
}

// Finding the installed MaxText starts Python, so that waits until its version would matter.
AxisRules rules_in_use(const Settings& settings, const Model& target,
                       const ConvertOptions& options) {
  const Settings preset = find_preset(target.name()).settings();
  AxisRules released(settings, preset, MaxTextVersion::k0_2_7);
  if (needs_release(target)) return released;
  AxisRules older(settings, preset, MaxTextVersion::kE591f30);
  if (place_alike(older, released, weights_of(target))) return older;
  std::optional<VersionEvidence> used = stated_version(options.maxtext_version);
  if (!used) used = version_in_use(options.request.config_file);
  return used && used->version == MaxTextVersion::k0_2_7 ? released : older;
}

// Tries the stated sizes on a model, and offers the nearest that fit if they do not.
class MeshTrial {
 public:
  MeshTrial(const Settings& settings, const AxisRules& rules, const Model& target, int64_t devices)
      : settings_(settings),
        rules_(rules),
        target_(target),
        devices_(devices),
        weights_(weights_of(target)) {}

  Mesh mesh() const {
    try {
      Mesh mesh(settings_, rules_, devices_);
      for (const auto& [name, weight] : by_tensor(weights_)) require_divided(mesh, *weight);
      return mesh;
    } catch (const MeshError& error) {
      fail("{}. {}", error.what(), remedy());
    }
  }

 private:
  void require_divided(const Mesh& mesh, const Weight& weight) const {
    const Strings logical = logical_axes(weight, rules_);
    const std::vector<Split> splits = mesh.splits(logical);
    for (size_t axis = 0; axis < splits.size(); ++axis) {
      const int64_t extent = weight.maxtext.shape[axis];
      if (extent % splits[axis].shards == 0) continue;
      throw MeshError(splits[axis].problem(
          fmt::format("the `{}` axis of {}", logical[axis], weight.maxtext.name), extent));
    }
  }

  std::string remedy() const {
    const int64_t slices = settings_.integer("num_slices");
    MeshFit fit(settings_, rules_.mesh_axes(), devices_,
                slices > 0 ? std::optional(slices) : std::nullopt);
    for (const auto& [name, weight] : by_tensor(weights_)) {
      const std::vector<Strings> axes = rules_.place(logical_axes(*weight, rules_));
      for (size_t axis = 0; axis < axes.size(); ++axis)
        fit.require_divided(weight->maxtext.shape[axis], axes[axis]);
    }
    Strings spare = {"data", "fsdp", "expert"};
    if (settings_.integer("num_experts") <= 1) spare.pop_back();
    if (!target_.form.fused_qkv) spare.emplace_back("tensor");
    const std::optional<Overrides> nearest =
        fit.nearest(spare, [](const Overrides&) { return true; });
    return nearest ? fmt::format("Use {}.", format_overrides(*nearest))
                   : "Change the *_parallelism settings, or --devices.";
  }

  const Settings& settings_;
  const AxisRules& rules_;
  const Model& target_;
  int64_t devices_;
  std::vector<Weight> weights_;
};

// Says which of the stated sizes have no effect on the chunks, and why.
void note_unused_sizes(const ModelRequest& request, const Strings& mesh_axes, const char* reason,
                       Notes& notes) {
  Overrides unused = request.overrides;
  std::erase_if(
      unused, [](const auto& entry) { return !is_axis_size(entry.first) || entry.second == "1"; });
  for (const std::string& axis : mesh_axes) {
    for (const char* level : {"ici", "dcn"}) unused.erase(parallelism_key(level, axis));
  }
  if (unused.empty()) return;
  notes.say(fmt::format("the chunks are not cut for {}: {}.", format_overrides(unused), reason));
}

}  // namespace

std::optional<Mesh> named_mesh(const Model& target, const ConvertOptions& options, Notes& notes) {
  if (!options.devices) {
    note_unused_sizes(options.request, {}, "that takes --devices", notes);
    return std::nullopt;
  }
  const Settings settings = mesh_settings(target, options.request);
  try {
    const AxisRules rules = rules_in_use(settings, target, options);
    note_unused_sizes(options.request, rules.mesh_axes(), "the mesh has no such axis", notes);
    return MeshTrial(settings, rules, target, *options.devices).mesh();
  } catch (const MeshError& error) {
    fail("{}. Correct logical_axis_rules or mesh_axes.", error.what());
  }
}

std::string describe_mesh(const Mesh& mesh) {
  const Strings axes = mesh.active_axes();
  return count_of(mesh.devices(), "device") + (axes.empty() ? "" : ": " + join(axes, " "));
}

Overrides mesh_arguments(const ModelRequest& request) {
  Overrides given = request.overrides;
  std::erase_if(given, [](const auto& entry) {
    return !is_axis_size(entry.first) && entry.first != "custom_mesh_and_rule";
  });
  return given;
}

std::map<std::string, Shape> shards_on(const Mesh& mesh, const std::vector<Weight>& weights) {
  std::map<std::string, Shape> shards;
  for (const auto& [name, weight] : by_tensor(weights)) {
    Shape& counts = shards[name];
    for (const Split& split : mesh.splits(logical_axes(*weight, mesh.rules())))
      counts.push_back(split.shards);
  }
  return shards;
}

}  // namespace tensorferry
