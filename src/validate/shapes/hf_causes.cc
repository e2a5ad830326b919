// Finds the size in config.json that does not fit the tensors.
#include <algorithm>
#include <set>

#include "base/json.h"
#include "model/blocks/embedding.h"
#include "model/blocks/experts.h"
#include "model/hf_model.h"
#include "validate/shapes/causes.h"
#include "weight_tree/mtp_tensors.h"

namespace tensorferry {
namespace {

// The values that a size in config.json might really have.
std::set<int64_t> candidates(int64_t stated, const WeightTree& tree, const Blueprint& expected,
                             const Mismatches& found) {
  std::set<int64_t> values;
  for (const std::string& name : found.misshapen) {
    const Shape& have = tree.find(name)->shape;
    const Shape& want = expected.at(name);
    for (size_t axis = 0; have.size() == want.size() && axis < have.size(); ++axis) {
      if (have[axis] > 0 && want[axis] > 0 && stated * have[axis] % want[axis] == 0) {
        values.insert(stated * have[axis] / want[axis]);
      }
    }
  }
  values.erase(stated);
  return values;
}

int64_t stored_layers(const WeightTree& tree) {
  int64_t layers = 0;
  for (const auto& [name, tensor] : tree.tensors) {
    const Strings parts = split(name, '.');
    if (parts.size() > 3 && parts[1] == "layers" && is_digits(parts[2]) && parts[2].size() < 5) {
      layers = std::max<int64_t>(layers, std::stoll(parts[2]) + 1);
    }
  }
  return layers - count_mtp_layers(tree);
}

// The config with one size changed. The parts that only tensors show stay as they were.
Architecture with_size(Json& config, const std::string& key, int64_t value,
                       const KnownModel& known) {
  if (key == "num_hidden_layers") config.erase("layer_types");
  if (key.ends_with("experts")) {
    for (const std::string& spelling : expert_count_spellings()) config.erase(spelling);
  }
  config[key] = value;
  Architecture changed = architecture_from_hf({config, known.config->origin()});
  changed.mtp_layers = known.model.architecture.mtp_layers;
  changed.vision = known.model.architecture.vision;
  return changed;
}

}  // namespace

Architecture fit_config(const KnownModel& known, std::vector<Finding>& causes) {
  const WeightTree& tree = known.tree;
  // Its base has been held to it already.
  if (tree.is_tunix) return known.model.architecture;
  Model model = known.model;
  Json config = text_config(*known.config).json();
  if (const int64_t head_dim = model.architecture.local_layer().heads().head_dim; head_dim > 0)
    config.emplace("head_dim", head_dim);
  while (true) {
    const Mismatches found = mismatches_of(tree, model);
    // One odd tensor is that tensor's fault, unless it is the only one that has the size.
    const bool only_embedding =
        found.count() == 1 && is_one_of(kHfEmbedding, found.misshapen) && model.architecture.tied;
    if (found.count() < 2 && !only_embedding) return model.architecture;
    const Architecture& a = model.architecture;
    const Blueprint expected = blueprint_of(weights_of(model), Side::kHf);
    const Heads heads = a.local_layer().heads();
    std::vector<std::pair<std::string, int64_t>> sizes = {
        {"num_hidden_layers", a.depth()},
        {"vocab_size", a.vocab},
        {"hidden_size", a.embed},
        {"intermediate_size", a.mlp()},
        {"num_attention_heads", heads.query_heads},
        {"num_key_value_heads", heads.kv_heads},
        {"head_dim", heads.head_dim}};
    if (const Experts* experts = a.experts()) {
      sizes.emplace_back(hf_expert_count_key(text_config(*known.config)), experts->count);
      sizes.emplace_back("moe_intermediate_size", experts->mlp);
    }
    size_t fewest = found.count();
    Json best;
    Architecture fitted;
    Finding cause;
    for (const auto& [key, stated] : sizes) {
      const bool is_depth = key == "num_hidden_layers";
      for (const int64_t value :
           is_depth ? std::set{stored_layers(tree)} : candidates(stated, tree, expected, found)) {
        // With no layer under its usual name, the names are at fault and not the depth.
        if (value < 1) continue;
        Json trial = config;
        Model tried = model;
        try {
          tried.architecture = with_size(trial, key, value, known);
        } catch (const InputError&) {
          continue;  // The config's other members rule that value out.
        }
        if (const size_t count = mismatches_of(tree, tried).count(); count < fewest) {
          fewest = count;
          best = trial;
          fitted = tried.architecture;
          cause = wrong_setting(
              key, std::to_string(stated), std::to_string(value),
              fmt::format("Set {} to {} in config.json, or use the weights that it describes.", key,
                          value));
        }
      }
    }
    if (best.is_null()) return model.architecture;
    causes.push_back(cause);
    config = best;
    model.architecture = fitted;
  }
}

}  // namespace tensorferry
