#include "model/blocks/deepseek_layer.h"

#include <algorithm>

#include "base/json.h"
#include "model/blocks/attention.h"
#include "model/blocks/experts.h"
#include "model/blocks/latent_attention.h"
#include "model/blocks/mlp.h"
#include "model/presets.h"

namespace tensorferry {
namespace {

void describe_deepseek_layer(const Module& layer, const LayerSpec& spec, int64_t /*number*/) {
  add_llama_attention(layer, spec);
  if (!spec.experts) return add_plain_mlp(layer, spec);
  const Module moe = layer.under("DeepSeekMoeBlock_0", "mlp");
  // This block keeps the router whole across the expert axis.
  add_routed_experts(moe.under("MoeBlock_0"), *spec.experts, {.router_axis = "embed_moe"});
  add_shared_experts(moe.under("shared_experts", "shared_experts"), *spec.experts);
}

Routing read_deepseek_routing(const ModelSettings& settings) {
  Routing routing{.scoring = settings.text("routed_score_func"_key),
                  .scaling = settings.number("routed_scaling_factor"_key)};
  routing.norm_topk_prob = routing.scoring == "sigmoid";
  const std::string name = settings.text("model_name"_key);
  const bool routes_as_v3 = name.starts_with("deepseek3") || name.starts_with("kimi-k2") ||
                            settings.text("decoder_block"_key) != "deepseek";
  if (settings.flag("routed_bias"_key))
    routing.bias = routes_as_v3 ? RouterBias::kChoice : RouterBias::kScores;
  if (routes_as_v3 && settings.integer("n_routing_groups"_key) > 0) {
    routing.groups = settings.positive("n_routing_groups"_key);
    routing.groups_per_token = settings.positive("topk_routing_group"_key);
  }
  return routing;
}

void read_maxtext_deepseek(const ModelSettings& settings, Architecture& a) {
  read_maxtext_latent(settings, a);
  Experts experts = read_maxtext_experts(settings, ExpertSize::kOwn, a);
  experts.shared = settings.count("shared_experts"_key);
  experts.limit = std::max(0.0, settings.number("mlp_activations_limit"_key));
  experts.routing = read_deepseek_routing(settings);
  replace_mlps(a, experts, settings.count("first_num_dense_layers"_key));
}

void write_maxtext_deepseek(const Architecture& a, SettingsWriter& out) {
  write_maxtext_latent(a, out);
  out.set("first_num_dense_layers"_key, a.leading_dense_layers());
  if (a.experts() == nullptr) return;
  write_maxtext_experts(a, out);
  const Routing& routing = a.experts()->routing;
  out.set("shared_experts"_key, a.experts()->shared);
  out.set("routed_scaling_factor"_key, routing.scaling);
  // MaxText has only V3's way of scoring a group.
  const bool has_groups =
      routing.group_score_top_k == 2 && routing.groups_per_token < routing.groups;
  out.set("n_routing_groups"_key, has_groups ? routing.groups : -1);
  out.set("topk_routing_group"_key, has_groups ? routing.groups_per_token : -1);
}

std::string deepseek_preset_disagreement(const Model& model) {
  const Overrides& published = find_preset(model.name()).hf;
  const Experts* experts = model.architecture.experts();
  if (!published.contains("n_group") || experts == nullptr || experts->routing.groups > 1)
    return "";
  return fmt::format(
      "the published model routes through {} of {} expert groups. MaxText, as set, does not, and "
      "nor will this export. {}",
      published.at("topk_group"), published.at("n_group"),
      model.architecture.family->disagreement(Property::kExpertGroups));
}

}  // namespace

Family deepseek_base() {
  std::vector<ModelKey> sizes = latent_size_keys();
  sizes.insert(sizes.begin(), "first_num_dense_layers"_key);
  return {.maxtext = {.decoder_block = "deepseek",
                      .read = read_maxtext_deepseek,
                      .write = write_maxtext_deepseek,
                      .scan = {.kind = ScanLayout::kDenseThenMoe},
                      .default_version = MaxTextVersion::kE591f30,
                      .size_keys = sizes,
                      .behaviour_keys = {"mscale"_key, "routed_score_func"_key,
                                         "routed_scaling_factor"_key, "n_routing_groups"_key,
                                         "topk_routing_group"_key},
                      .keys = {{Property::kQueryScalar, "mscale"}}},
          .hf = {.defaults = {{"q_lora_rank", 1536},
                              {"kv_lora_rank", 512},
                              {"qk_nope_head_dim", 128},
                              {"qk_rope_head_dim", 64},
                              {"v_head_dim", 128}},
                 .keys = {{Property::kQueryScalar, "mscale_all_dim"}},
                 .has_mtp_layers = true},
          .describe_layer = describe_deepseek_layer,
          .disagreements =
              {{Property::kLatentEpsilon,
                "transformers ignores rms_norm_eps in these two norms, and MaxText does not."}},
          .preset_disagreement = deepseek_preset_disagreement};
}

void read_hf_deepseek(const HfConfig& config, Routing routing, bool rope_interleave,
                      Architecture& a) {
  read_hf_latent(config, rope_interleave, a);
  // DeepSeek's own code honours this, and transformers does not.
  if (config.text("scoring_func", routing.scoring) != routing.scoring)
    a.unsupported.push_back("scoring_func: " + config.text("scoring_func"));
  Experts experts = read_hf_experts(config, ExpertSize::kOwn, a);
  experts.shared = config.positive("n_shared_experts");
  experts.routing = std::move(routing);
  experts.routing.scaling = config.number("routed_scaling_factor");
  const double dense = std::clamp<double>(config.number("first_k_dense_replace", 0), 0, kMaxLayers);
  replace_mlps(a, experts, static_cast<int64_t>(dense));
}

void read_hf_mlp_layer_types(const HfConfig& config, Architecture& a) {
  if (!config.has(kMlpLayerTypes)) return;
  const Strings types = config.list(kMlpLayerTypes);
  if (std::ssize(types) < a.depth()) {
    fail("{}: {} has {} entries for {} layers. Give one for each layer.", config.origin(),
         kMlpLayerTypes, types.size(), a.depth());
  }
  const std::optional<Experts> experts = a.layers.back().experts;
  for (int64_t layer = 0; layer < a.depth(); ++layer) {
    const bool is_dense = types[layer] == "dense";
    if (!is_dense && !experts)
      fail("{}: {} contradicts first_k_dense_replace. Make them agree.", config.origin(),
           kMlpLayerTypes);
    a.layers[layer].mlp = is_dense ? config.positive("intermediate_size") : 0;
    a.layers[layer].experts = is_dense ? std::nullopt : experts;
  }
}

void write_hf_layer_types(const Architecture& a, Json& config) {
  Json& types = config[kMlpLayerTypes] = Json::array();
  for (const LayerSpec& layer : a.layers) types.push_back(layer.experts ? "sparse" : "dense");
  // Versions of transformers name the one type of attention differently, and each fills it in.
  if (std::ssize(member(config, "layer_types")) != a.depth()) config.erase("layer_types");
}

void write_hf_deepseek(const Architecture& a, Json& config) {
  write_hf_latent(a, config);
  config["first_k_dense_replace"] = a.leading_dense_layers();
  if (a.mtp_layers > 0) config["num_nextn_predict_layers"] = a.mtp_layers;
  const Experts* experts = a.experts();
  if (experts == nullptr) return;
  write_hf_experts(*experts, ExpertSize::kOwn, {"n_routed_experts"}, config);
  const Routing& routing = experts->routing;
  config.update({{"n_shared_experts", experts->shared},
                 {"routed_scaling_factor", routing.scaling},
                 {"scoring_func", routing.scoring},
                 {"norm_topk_prob", routing.norm_topk_prob},
                 {"n_group", routing.groups},
                 {"topk_group", routing.groups_per_token}});
}

void read_hf_expert_groups(const HfConfig& config, Routing& routing) {
  routing.groups = config.positive("n_group", 1);
  routing.groups_per_token = config.positive("topk_group", routing.groups);
}

}  // namespace tensorferry
