#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "models/blocks.h"
#include "models/families/families.h"
#include "models/sparse_blocks.h"

namespace tensorferry {
namespace {

// YaRN's gain goes into the softmax, squared.
double query_scalar(const Architecture& a, double mscale) {
  const double factor = a.rotary.type == "yarn" ? a.rotary.scaling.at("factor") : 1;
  return static_cast<double>(a.head_dim) / std::pow(0.1 * mscale * std::log(factor) + 1, 4);
}

// Dense layers, then layers of experts, each in a stack of its own.
class DeepSeek3 : public Family {
 public:
  DeepSeek3()
      : Family({"DeepSeek-V3", "deepseek", "deepseek_v3", "DeepseekV3ForCausalLM",
                R"({"vocab_size": 129280, "hidden_size": 7168, "intermediate_size": 18432,
                    "num_hidden_layers": 61, "num_attention_heads": 128, "q_lora_rank": 1536,
                    "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64,
                    "v_head_dim": 128, "n_routed_experts": 256, "num_experts_per_tok": 8,
                    "moe_intermediate_size": 2048, "n_shared_experts": 1, "n_group": 8,
                    "topk_group": 4, "first_k_dense_replace": 3, "routed_scaling_factor": 2.5})"}) {
  }

  bool converts() const override { return false; }

  void describe_layer(WeightList& weights, int64_t layer) const override {
    const Architecture& a = weights.architecture();
    add_norm(weights, {"attention_norm", "pre_self_attention_layer_norm", "input_layernorm"});
    add_latent_attention(weights, "self_attention");
    add_norm(weights, {"mlp_norm", "post_self_attention_layer_norm", "post_attention_layernorm"});
    if (!a.has_experts(layer)) return add_gated_mlp(weights, "mlp");
    add_routed_experts(weights, "DeepSeekMoeBlock_0.MoeBlock_0");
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

  void read_hf(const HfConfig& config, Architecture& a) const override {
    const auto count = [&](const char* key) {
      return config.number(key, 0) == 0 ? 0 : config.positive(key);
    };
    a.latent = {count("q_lora_rank"), config.positive("kv_lora_rank"),
                config.positive("qk_nope_head_dim"), config.positive("qk_rope_head_dim"),
                config.positive("v_head_dim")};
    a.experts = {config.positive("n_routed_experts"),
                 config.positive("num_experts_per_tok"),
                 config.positive("moe_intermediate_size"),
                 count("n_shared_experts"),
                 count("first_k_dense_replace"),
                 count("n_group"),
                 count("topk_group"),
                 config.number("routed_scaling_factor"),
                 true};
    const HfConfig scaling =
        config.child(config.has("rope_scaling") ? "rope_scaling" : "rope_parameters");
    finish(a, scaling.number("mscale_all_dim", 0), config.origin());
  }

  void read_maxtext(const Settings& settings, Architecture& a) const override {
    const auto count = [&](const char* key) { return std::max<int64_t>(settings.integer(key), 0); };
    a.latent = {count("q_lora_rank"), settings.positive("kv_lora_rank"),
                settings.positive("qk_nope_head_dim"), settings.positive("qk_rope_head_dim"),
                settings.positive("v_head_dim")};
    a.experts = {settings.positive("num_experts"),
                 settings.positive("num_experts_per_tok"),
                 settings.positive("base_moe_mlp_dim") * scale_of(settings, "base_moe_mlp_dim"),
                 count("shared_experts"),
                 count("first_num_dense_layers"),
                 count("n_routing_groups"),
                 count("topk_routing_group"),
                 settings.number("routed_scaling_factor"),
                 settings.flag("routed_bias"),
                 settings.flag("mlp_bias")};
    finish(a, settings.number("mscale"), "the MaxText configuration");
  }

  void write_maxtext(const Architecture& a, Overrides& out) const override {
    for (const auto& [key, value] : std::initializer_list<std::pair<const char*, int64_t>>{
             {"q_lora_rank", a.latent->query_rank},
             {"kv_lora_rank", a.latent->kv_rank},
             {"qk_nope_head_dim", a.latent->plain_dim},
             {"qk_rope_head_dim", a.latent->rotary_dim},
             {"v_head_dim", a.latent->value_dim},
             {"num_experts", a.experts->count},
             {"num_experts_per_tok", a.experts->per_token},
             {"base_moe_mlp_dim", a.experts->mlp},
             {"shared_experts", a.experts->shared},
             {"first_num_dense_layers", a.experts->dense_layers}}) {
      out[key] = format_setting(value);
    }
  }

 private:
  static void finish(Architecture& a, double mscale, const std::string& origin) {
    a.head_dim = a.latent->plain_dim + a.latent->rotary_dim;
    a.kv_heads = a.query_heads;
    a.query_scalar = query_scalar(a, mscale);
    require_sane(a, origin);
  }
};

}  // namespace

const Family& deepseek3() {
  static const DeepSeek3 family;
  return family;
}

}  // namespace tensorferry
