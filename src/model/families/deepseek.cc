#include <algorithm>

#include "base/json.h"
#include "model/blocks/blocks.h"
#include "model/blocks/experts.h"
#include "model/blocks/latent_attention.h"
#include "model/families/families.h"

namespace tensorferry {
namespace {

// Dense layers, then layers of experts, each in a stack of its own. V2 scores its experts with a
// softmax; V3 and Kimi-K2 with a sigmoid and a bias.
class DeepSeek : public Family {
 public:
  using Family::Family;

  bool claims(const Settings& settings) const override {
    return is_v3() == (settings.text("routed_score_func") != "softmax");
  }
  bool publishes_mtp() const override { return true; }

  void describe_layer(WeightList& weights, int64_t layer) const override {
    const Architecture& a = weights.architecture();
    add_llama_attention(weights);
    if (!a.has_experts(layer)) return add_gated_mlp(weights, "mlp");
    add_routed_experts(weights, {"DeepSeekMoeBlock_0.MoeBlock_0"});
    add_gated_mlp(weights, {"shared_", "DeepSeekMoeBlock_0.shared_experts", "mlp.shared_experts"},
                  {"mlp", a.experts->shared * a.experts->mlp});
  }

  LayerSlot slot(const Architecture& a, int64_t layer) const override {
    const int64_t dense = std::min(a.experts->dense_layers, a.layers);
    const bool sparse = layer >= dense;
    const std::string stack = sparse ? "moe_layers" : "dense_layers";
    const int64_t index = sparse ? layer - dense : layer;
    return {fmt::format("{}_{}", stack, index), stack, index, sparse ? a.layers - dense : dense,
            stack};
  }

  std::string disagreement(const std::string& property) const override {
    if (property == kRoutingProperty) {
      return is_v3() ? "MaxText routes through groups only with n_routing_groups and "
                       "topk_routing_group, which its presets leave out."
                     : "MaxText cannot route through groups as DeepSeek-V2 does, so some tokens "
                       "reach other experts.";
    }
    if (property == kLatentEpsilonProperty)
      return "transformers ignores rms_norm_eps in these two norms, and MaxText does not.";
    return Family::disagreement(property);
  }

  void read_hf(const HfConfig& config, Architecture& a) const override {
    read_hf_latent(config, a);
    read_hf_experts(config, ExpertSize::kOwn, a);
    a.experts->shared = config.positive("n_shared_experts");
    Routing& routing = a.experts->routing;
    routing.scaling = config.number("routed_scaling_factor");
    routing.scoring = is_v3() ? "sigmoid" : "softmax";
    routing.norm_topk_prob = is_v3() && config.flag("norm_topk_prob");
    routing.group_score_top_k = is_v3() ? 2 : 1;
    if (is_v3()) routing.bias = RouterBias::kChoice;
    if (is_v3()) a.latent->rope_pairs = config.flag("rope_interleave", true);
    if (is_v3() || config.text("topk_method") == "group_limited_greedy") {
      routing.groups = config.positive("n_group", 1);
      routing.groups_per_token = config.positive("topk_group", routing.groups);
    }
    // DeepSeek's own code honours these, and transformers does not.
    if (config.text("scoring_func", routing.scoring) != routing.scoring)
      a.unsupported.push_back("scoring_func: " + config.text("scoring_func"));
    if (!is_v3() && config.flag("norm_topk_prob"))
      a.unsupported.emplace_back("norm_topk_prob: true");
  }

  void write_hf(const Architecture& a, Json& config) const override {
    write_hf_latent(a, config);
    write_hf_experts(a, ExpertSize::kOwn, {"n_routed_experts"}, config);
    const Routing& routing = a.experts->routing;
    const char* v2_method = routing.groups > 1 ? "group_limited_greedy" : "greedy";
    config.update({{"n_shared_experts", a.experts->shared},
                   {"first_k_dense_replace", a.experts->dense_layers},
                   {"routed_scaling_factor", routing.scaling},
                   {"scoring_func", routing.scoring},
                   {"norm_topk_prob", routing.norm_topk_prob},
                   {"topk_method", is_v3() ? "noaux_tc" : v2_method},
                   {"n_group", routing.groups},
                   {"topk_group", routing.groups_per_token}});
    if (is_v3()) config["rope_interleave"] = a.latent->rope_pairs;
    if (a.mtp_layers > 0 || is_v3()) config.emplace("num_nextn_predict_layers", 0);
    if (a.mtp_layers > 0) config["num_nextn_predict_layers"] = a.mtp_layers;
  }

  void read_maxtext(const Settings& settings, Architecture& a) const override {
    if (settings.integer("mhc_expansion_rate") > 1 || !settings.list("engram_layers").empty()) {
      fail("mhc_expansion_rate and engram_layers are unsupported with decoder_block=deepseek.");
    }
    read_maxtext_latent(settings, a);
    read_maxtext_experts(settings, ExpertSize::kOwn, a);
    a.experts->shared = std::max<int64_t>(0, settings.integer("shared_experts"));
    a.experts->limit = std::max(0.0, settings.number("mlp_activations_limit"));
    Routing& routing = a.experts->routing;
    routing.scoring = settings.text("routed_score_func");
    routing.norm_topk_prob = routing.scoring == "sigmoid";
    routing.scaling = settings.number("routed_scaling_factor");
    const std::string name = settings.text("model_name");
    const bool routes_as_v3 = name.starts_with("deepseek3") || name.starts_with("kimi-k2");
    if (settings.flag("routed_bias"))
      routing.bias = routes_as_v3 ? RouterBias::kChoice : RouterBias::kScores;
    if (routes_as_v3 && settings.integer("n_routing_groups") > 0) {
      routing.groups = settings.positive("n_routing_groups");
      routing.groups_per_token = settings.positive("topk_routing_group");
    }
  }

  void write_maxtext(const Architecture& a, Overrides& out) const override {
    write_maxtext_latent(a, out);
    write_maxtext_experts(a, out);
    const Routing& routing = a.experts->routing;
    out["shared_experts"] = format_setting(a.experts->shared);
    out["first_num_dense_layers"] = format_setting(a.experts->dense_layers);
    out["routed_scaling_factor"] = format_setting(routing.scaling);
    const bool grouped = is_v3() && routing.groups_per_token < routing.groups;
    out["n_routing_groups"] = format_setting(grouped ? routing.groups : -1);
    out["topk_routing_group"] = format_setting(grouped ? routing.groups_per_token : -1);
  }

 private:
  bool is_v3() const { return this == &deepseek3(); }
};

constexpr const char* kDeepSeekDefaults =
    R"("q_lora_rank": 1536, "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64,
       "v_head_dim": 128)";

}  // namespace

const Family& deepseek2() {
  static const DeepSeek family(
      {"DeepSeek-V2", "deepseek", "deepseek_v2", "DeepseekV2ForCausalLM",
       fmt::format(R"({{{}, "vocab_size": 102400, "hidden_size": 4096, "intermediate_size": 11008,
           "num_hidden_layers": 32, "num_attention_heads": 32, "default expert count": 64,
           "moe_intermediate_size": 1407, "n_shared_experts": 2, "routed_scaling_factor": 1,
           "max_position_embeddings": 2048}})",
                   kDeepSeekDefaults)});
  return family;
}

const Family& deepseek3() {
  static const DeepSeek family(
      {"DeepSeek-V3", "deepseek", "deepseek_v3", "DeepseekV3ForCausalLM",
       fmt::format(R"({{{}, "vocab_size": 129280, "hidden_size": 7168, "intermediate_size": 18432,
           "num_hidden_layers": 61, "num_attention_heads": 128, "default expert count": 256,
           "num_experts_per_tok": 8, "moe_intermediate_size": 2048, "n_shared_experts": 1,
           "n_group": 8, "topk_group": 4, "first_k_dense_replace": 3, "norm_topk_prob": true,
           "routed_scaling_factor": 2.5, "max_position_embeddings": 4096}})",
                   kDeepSeekDefaults),
       "kimi_k2"});
  return family;
}

}  // namespace tensorferry
