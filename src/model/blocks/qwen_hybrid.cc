#include "model/blocks/qwen_hybrid.h"

#include "base/json.h"
#include "model/blocks/attention.h"
#include "model/blocks/experts.h"
#include "model/blocks/linear_attention.h"
#include "model/blocks/mlp.h"
#include "model/hf_rope.h"

namespace tensorferry {
namespace {

void gate_attention(Architecture& a) {
  set_qk_norm(a, QkNorm::kPerHead);
  for (LayerSpec& layer : a.layers) layer.grouped()->gated = true;
  // transformers gives it to the convolution too, and MaxText does not.
  if (a.activation != "silu") a.unsupported.push_back("the activation " + a.activation);
}

void use_with_shared_expert(Experts experts, Architecture& a) {
  experts.shared = 1;
  experts.shared_gate = true;
  replace_mlps(a, experts);
}

}  // namespace

void add_hybrid_layer(const Module& layer, const LayerSpec& spec, bool hf_splits) {
  layer.norm({Role::kAttentionNorm, "input_layernorm", "input_layernorm"});
  if (const LinearAttention* linear = spec.linear()) {
    add_linear_attention(layer.under("attention", "linear_attn"), *linear, hf_splits);
  } else {
    add_attention(layer, *spec.grouped(), {.maxtext = "attention.attention"});
  }
  layer.norm({Role::kMlpNorm, "post_attention_layernorm", "post_attention_layernorm"});
  if (!spec.experts) return add_plain_mlp(layer, spec);
  const Module moe = layer.under("mlp", "mlp");
  add_routed_experts(moe.under("routed_experts"), *spec.experts);
  add_shared_experts(moe.under("shared_expert", "shared_expert"), *spec.experts);
  moe.dense({Role::kSharedExpertGate, "shared_expert_gate", "shared_expert_gate"}, {moe.embed()},
            {{"", 1}});
}

void read_hf_hybrid(const HfConfig& config, Architecture& a) {
  gate_attention(a);
  read_hf_linear(config, a);
  const double share = read_partial_rotary_factor(config, config.child("rope_parameters"));
  for (LayerSpec& layer : a.layers) layer.rope.partial_rotary_factor = share;
}

void write_hf_hybrid(const Architecture& a, Json& config) {
  write_hf_linear(a, config);
  config["partial_rotary_factor"] = config["rope_parameters"]["partial_rotary_factor"] =
      a.global_layer().rope.partial_rotary_factor;
  if (const Experts* experts = a.experts()) {
    write_hf_experts(*experts, ExpertSize::kOwn, {"num_experts"}, config);
    config["shared_expert_intermediate_size"] = experts->mlp;
  }
}

void read_maxtext_hybrid(const ModelSettings& settings, Architecture& a) {
  gate_attention(a);
  read_maxtext_linear(settings, a);
  // MaxText's scaled RoPE turns the whole head, and its partial RoPE does not scale.
  if (settings.flag("use_mrope"_key) || settings.text("rope_type"_key) == "default") {
    const Rope partial{.base = a.layers[0].rope.base,
                       .partial_rotary_factor = settings.number("partial_rotary_factor"_key)};
    for (LayerSpec& layer : a.layers) layer.rope = partial;
  }
  if (settings.flag("use_qk_norm"_key)) a.unsupported.emplace_back("use_qk_norm=true");
  // The final norm is zero-centred, so no factor in its weights can stand for this one.
  if (a.tied && settings.flag("normalize_embedding_logits"_key))
    a.unsupported.emplace_back("normalize_embedding_logits=true");
}

void write_maxtext_hybrid(const Architecture& a, SettingsWriter& out) {
  write_maxtext_linear(a, out);
  if (a.experts() != nullptr) write_maxtext_experts(a, out);
  const double share = a.global_layer().rope.partial_rotary_factor;
  out.set("partial_rotary_factor"_key, share);
  if (share < 1) out.set("rope_type"_key, "default");
}

void read_hf_hybrid_experts(const HfConfig& config, bool norm_topk_prob, Architecture& a) {
  Experts experts = read_hf_experts(config, ExpertSize::kOwn, a);
  experts.routing.norm_topk_prob = norm_topk_prob;
  if (config.positive("shared_expert_intermediate_size") != experts.mlp)
    a.unsupported.emplace_back("a shared_expert_intermediate_size unlike moe_intermediate_size");
  use_with_shared_expert(experts, a);
}

void read_maxtext_hybrid_experts(const ModelSettings& settings, Architecture& a) {
  use_with_shared_expert(read_maxtext_experts(settings, ExpertSize::kOwn, a), a);
}

}  // namespace tensorferry
