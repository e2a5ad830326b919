#include "model/blocks/delta_attention.h"
#include "model/blocks/experts.h"
#include "model/blocks/latent_attention.h"
#include "model/blocks/routed_and_shared.h"
#include "model/families/all.h"
#include "model/number_list.h"

namespace tensorferry {
namespace {

constexpr double kKimiLatentEpsilon = 1e-6;

// A block's input is a weighted sum of earlier outputs. This scores each of them.
void add_attention_residual(const Module& module, const std::string& stem) {
  module.norm(stem + "_res_norm");
  module.dense(stem + "_res_proj", {module.embed()}, {{"", 1}});
}

// Unlike MaxText's usual MLP, it is never fused.
void add_kimi_mlp(const Module& mlp, const Dim& inner, bool is_shared) {
  mlp.dense({is_shared ? Role::kSharedGate : Role::kGate, "wi_0", ""}, {mlp.embed()}, {inner});
  mlp.dense({is_shared ? Role::kSharedUp : Role::kUp, "wi_1", ""}, {mlp.embed()}, {inner});
  mlp.dense({is_shared ? Role::kSharedDown : Role::kDown, "wo", ""}, {inner}, {mlp.embed()});
}

// The routed experts work in a narrower latent. The router and the shared expert do not.
void add_kimi_latent_moe(const Module& moe, const Experts& experts) {
  const Dim latent = moe.size("routed_expert_hidden_size"_key);
  moe.dense("routed_expert_down_proj", {moe.embed()}, {latent});
  add_routed_experts(moe.under("routed_experts"), experts,
                     {.inputs = latent, .router_inputs = moe.embed("embed_router")});
  moe.vector("routed_expert_norm.scale", {latent});
  moe.dense("routed_expert_up_proj", {latent}, {moe.embed()});
  if (experts.shared == 0) return;
  const ModelKey key = "shared_intermediate_size"_key;
  const int64_t stated = moe.settings().count(key);
  add_kimi_mlp(
      moe.under("shared_expert"),
      {"mlp", stated > 0 ? stated : experts.shared * experts.mlp, stated > 0 ? key.name() : ""},
      /*is_shared=*/true);
}

void describe_kimi_k3_layer(const Module& layer, const LayerSpec& spec, int64_t /*number*/) {
  add_attention_residual(layer, "self_attention");
  layer.norm({Role::kAttentionNorm, "pre_self_attention_layer_norm", ""});
  const Module attention = layer.under("self_attention", "self_attn");
  if (const LatentAttention* latent = spec.latent()) {
    add_latent_attention(attention, *latent);
    attention.dense("g_proj", {layer.embed()},
                    {{"q_heads", latent->heads, "base_num_query_heads"},
                     {"kv", latent->v_head_dim, "v_head_dim"}});
  } else {
    add_delta_attention(attention, *spec.linear(),
                        {.out = "out", .conv_key = "short_conv_kernel_size"});
  }
  add_attention_residual(layer, "mlp");
  layer.norm({Role::kMlpNorm, "post_self_attention_layer_norm", ""});
  if (spec.experts) return add_kimi_latent_moe(layer.under("mlp"), *spec.experts);
  add_kimi_mlp(layer.under("mlp"), {"mlp", spec.mlp, "base_mlp_dim"}, /*is_shared=*/false);
}

// The cycles that have a dense layer are not scanned.
int64_t kimi_layers_before_cycles(const ModelSettings& settings, int64_t depth) {
  const int64_t cycle = settings.positive("inhomogeneous_layer_cycle_interval"_key);
  return std::min(depth, ceil_div(settings.count("first_num_dense_layers"_key), cycle) * cycle);
}

bool has_alike_kimi_cycles(const ModelSettings& settings) {
  const int64_t depth = std::min(kMaxLayers, scaled_size(settings, "base_num_decoder_layers"_key));
  const int64_t cycle = settings.positive("inhomogeneous_layer_cycle_interval"_key);
  const int64_t first = kimi_layers_before_cycles(settings, depth);
  const Shape full = number_list(settings, "full_attn_layers"_key);
  for (int64_t layer = first + cycle; layer < depth - (depth - first) % cycle; ++layer) {
    if ((place_in_list(full, layer) < 0) != (place_in_list(full, layer - cycle) < 0)) return false;
  }
  return true;
}

void read_maxtext_kimi_k3(const ModelSettings& settings, Architecture& a) {
  read_maxtext_latent(settings, a);
  read_routed_and_shared(settings, settings.count("first_num_dense_layers"_key), a);
  const LinearAttention linear = read_delta_attention(settings, "short_conv_kernel_size"_key);
  const Shape full = number_list(settings, "full_attn_layers"_key);
  for (int64_t layer = 0; layer < a.depth(); ++layer) {
    LayerSpec& spec = a.layers[layer];
    spec.latent()->epsilon = kKimiLatentEpsilon;
    if (place_in_list(full, layer) < 0) spec.attention = linear;
  }
  a.cycle = settings.positive("inhomogeneous_layer_cycle_interval"_key);
  a.layers_before_cycles = kimi_layers_before_cycles(settings, a.depth());
}

}  // namespace

// Three layers of delta attention to one of gated latent attention, which has no RoPE.
Family kimi_k3_family() {
  std::vector<ModelKey> sizes = latent_size_keys();
  sizes.insert(sizes.end(), {"routed_expert_hidden_size"_key, "shared_intermediate_size"_key,
                             "short_conv_kernel_size"_key});
  return {.title = "Kimi-K3",
          .maxtext = {.decoder_block = "kimi_linear",
                      .read = read_maxtext_kimi_k3,
                      .scan = {.kind = ScanLayout::kBlocksAfterPrefix, .keeps_remainder = true},
                      .scans = has_alike_kimi_cycles,
                      .is_new_in_0_2_7 = true,
                      .size_keys = sizes,
                      .behaviour_keys = {"attn_res_block_size"_key, "kda_gate_lower_bound"_key}},
          .describe_layer = describe_kimi_k3_layer,
          .describe_extras = [](const Module& root) {
            add_attention_residual(root.under("decoder"), "output_attn");
          }};
}

}  // namespace tensorferry
