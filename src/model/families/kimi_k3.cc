#include "base/json.h"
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
void add_attention_residual(const Module& module, const std::string& stem, const char* of) {
  module.norm({{Role::kResidualNorm, of}, stem + "_res_norm", stem + "_res_norm"});
  module.dense({{Role::kResidualScore, of}, stem + "_res_proj", stem + "_res_proj"},
               {module.embed()}, {{"", 1}});
}

// Unlike MaxText's usual MLP, it is never fused.
void add_kimi_mlp(const Module& mlp, const Dim& inner, bool is_shared) {
  mlp.dense({is_shared ? Role::kSharedGate : Role::kGate, "wi_0", "gate_proj"}, {mlp.embed()},
            {inner});
  mlp.dense({is_shared ? Role::kSharedUp : Role::kUp, "wi_1", "up_proj"}, {mlp.embed()}, {inner});
  mlp.dense({is_shared ? Role::kSharedDown : Role::kDown, "wo", "down_proj"}, {inner},
            {mlp.embed()});
}

// The routed experts work in a narrower latent. The router and the shared expert do not.
void add_kimi_latent_moe(const Module& moe, const Experts& experts) {
  const Dim latent{"", experts.latent, "routed_expert_hidden_size"};
  moe.dense({Role::kLatentDown, "routed_expert_down_proj", "routed_expert_down_proj"},
            {moe.embed()}, {latent});
  add_routed_experts(moe.under("routed_experts"), experts,
                     {.hf_kernels = {"w1", "w3", "w2"},
                      .inputs = latent,
                      .router_inputs = moe.embed("embed_router")});
  moe.vector({Role::kLatentNorm, "routed_expert_norm.scale", "routed_expert_norm.weight"},
             {latent});
  moe.dense({Role::kLatentUp, "routed_expert_up_proj", "routed_expert_up_proj"}, {latent},
            {moe.embed()});
  if (experts.shared == 0) return;
  add_kimi_mlp(moe.under("shared_expert", "shared_experts"),
               {"mlp", experts.shared_size(), "shared_intermediate_size"}, /*is_shared=*/true);
}

void describe_kimi_k3_layer(const Module& layer, const LayerSpec& spec, int64_t /*number*/) {
  add_attention_residual(layer, "self_attention", Role::kOfAttention);
  layer.norm({Role::kAttentionNorm, "pre_self_attention_layer_norm", "input_layernorm"});
  const Module attention = layer.under("self_attention", "self_attn");
  if (const LatentAttention* latent = spec.latent()) {
    add_latent_attention(attention, *latent, "g_proj");
  } else {
    add_delta_attention(attention, *spec.linear(),
                        {.out = "out", .conv_key = "short_conv_kernel_size"});
  }
  add_attention_residual(layer, "mlp", Role::kOfMlp);
  layer.norm({Role::kMlpNorm, "post_self_attention_layer_norm", "post_attention_layernorm"});
  if (spec.experts)
    return add_kimi_latent_moe(layer.under("mlp", "block_sparse_moe"), *spec.experts);
  add_kimi_mlp(layer.under("mlp", "mlp"), {"mlp", spec.mlp, "base_mlp_dim"}, /*is_shared=*/false);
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

// `full` lists the layers that keep their latent attention. No layer has RoPE.
void use_kimi_attention(const LinearAttention& linear, const Shape& full, Architecture& a) {
  for (int64_t layer = 0; layer < a.depth(); ++layer) {
    LayerSpec& spec = a.layers[layer];
    spec.rope = {};
    spec.has_rope = spec.latent()->rope_interleave = false;
    spec.latent()->epsilon = kKimiLatentEpsilon;
    spec.latent()->gated = true;
    if (place_in_list(full, layer) < 0) spec.attention = linear;
  }
}

void read_maxtext_kimi_k3(const ModelSettings& settings, Architecture& a) {
  read_maxtext_latent(settings, a);
  read_routed_and_shared(settings, settings.count("first_num_dense_layers"_key), a);
  for (LayerSpec& layer : a.layers) {
    if (!layer.experts) continue;
    layer.experts->latent = settings.positive("routed_expert_hidden_size"_key);
    layer.experts->shared_mlp = settings.count("shared_intermediate_size"_key);
  }
  if (const Experts* experts = a.experts();
      experts != nullptr && experts->shared > 0 &&
      experts->shared_size() != experts->shared * experts->mlp)
    a.unsupported.push_back(settings.stated("shared_intermediate_size"_key));
  LinearAttention linear = read_delta_attention(settings, "short_conv_kernel_size"_key);
  linear.gate_lower_bound = settings.number("kda_gate_lower_bound"_key);
  use_kimi_attention(linear, number_list(settings, "full_attn_layers"_key), a);
  a.attn_res_block_size = settings.positive("attn_res_block_size"_key);
  a.cycle = settings.positive("inhomogeneous_layer_cycle_interval"_key);
  a.layers_before_cycles = kimi_layers_before_cycles(settings, a.depth());
}

// Counted from `first`, which is 0 in MaxText and 1 in config.json.
Shape kimi_layers(const Architecture& a, bool is_linear, int64_t first) {
  Shape numbers;
  for (int64_t layer = 0; layer < a.depth(); ++layer) {
    if ((a.layers[layer].linear() != nullptr) == is_linear) numbers.push_back(first + layer);
  }
  return numbers;
}

void write_maxtext_kimi_k3(const Architecture& a, SettingsWriter& out) {
  if (a.latent() == nullptr || a.linear() == nullptr) return;
  deepseek3_family().maxtext.write(a, out);
  for (const ModelKey key :
       {"rope_max_timescale"_key, "rope_type"_key, "rope_factor"_key, "rope_interleave"_key})
    out.erase(key);
  out.set("head_dim"_key, a.linear()->key_dim);
  out.set("short_conv_kernel_size"_key, a.linear()->conv_kernel_dim);
  const double bound = a.linear()->gate_lower_bound;
  out.set("kda_gate_lower_bound"_key, bound < 0 ? format_setting(bound) : "null");
  out.set("full_attn_layers"_key, kimi_layers(a, false, 0));
  out.set("inhomogeneous_layer_cycle_interval"_key, a.cycle);
  out.set("attn_res_block_size"_key, a.attn_res_block_size);
  const Experts* experts = a.experts();
  if (experts == nullptr) return;
  // MaxText has two or three names for each of these.
  out.set("moe_intermediate_size"_key, experts->mlp);
  out.set("num_shared_experts"_key, experts->shared);
  out.set("shared_intermediate_size"_key, experts->shared_size());
  out.set("routed_expert_hidden_size"_key, experts->latent);
  out.set("moe_expert_input_dim"_key, experts->latent);
  out.set("moe_router_input_dim"_key, a.embed);
}

void read_hf_kimi_k3_experts(const HfConfig& config, Architecture& a) {
  Experts experts = read_hf_experts(config, ExpertSize::kOwn, a, "num_experts_per_token");
  experts.shared =
      config.number("num_shared_experts", 0) < 1 ? 0 : config.positive("num_shared_experts");
  experts.latent = config.positive("routed_expert_hidden_size");
  experts.routing = {.scoring = config.text("moe_router_activation_func", "sigmoid"),
                     .bias = RouterBias::kChoice,
                     .groups = config.positive("num_expert_group", 1),
                     .groups_per_token = config.positive("topk_group", 1),
                     .norm_topk_prob = config.flag("moe_renormalize", true),
                     .scaling = config.number("routed_scaling_factor", 1)};
  replace_mlps(a, experts,
               static_cast<int64_t>(
                   std::clamp<double>(config.number("first_k_dense_replace", 0), 0, kMaxLayers)));
}

// Kimi-Linear has the same model_type, and lacks these.
void require_kimi_k3(const HfConfig& config, const HfConfig& delta) {
  for (const char* key :
       {"mla_use_nope", "mla_use_output_gate", "latent_moe_use_norm", "use_full_rank_gate"}) {
    if (config.flag(key) || delta.flag(key)) continue;
    fail(
        "{}: kimi_linear is supported only with {}: true, as Kimi-K3 has it. This model cannot be "
        "converted.",
        config.origin(), key);
  }
}

void read_hf_kimi_k3(const HfConfig& config, Architecture& a) {
  const HfConfig delta = config.child("linear_attn_config");
  require_kimi_k3(config, delta);
  read_hf_latent(config, false, a);
  read_hf_kimi_k3_experts(config, a);
  const int64_t heads = delta.positive("num_heads");
  const int64_t head = delta.positive("head_dim");
  Shape full = number_list(delta, "full_attn_layers", {});
  for (int64_t& layer : full) --layer;
  use_kimi_attention({heads, heads, head, head, delta.positive("short_conv_kernel_size"),
                      /*has_sigmoid_gate=*/true,
                      /*decays_by_channel=*/true, delta.number("gate_lower_bound", 0)},
                     full, a);
  if (a.latent() == nullptr || a.linear() == nullptr)
    fail("{}: full_attn_layers must list some of the layers, and not all. Correct it.",
         config.origin());
  if (a.activation == kSitu && (config.number("activation_situ_beta", 1) != kSituGateCap ||
                                config.number("activation_situ_linear_beta", 0) != kSituUpCap))
    a.unsupported.emplace_back(
        "an activation_situ_beta or activation_situ_linear_beta other than 4 and 25");
  a.attn_res_block_size = config.positive("attn_res_block_size");
  a.cycle = kimi_layers(a, false, 1)[0];
  a.layers_before_cycles =
      std::min(a.depth(), ceil_div(a.leading_dense_layers(), a.cycle) * a.cycle);
}

void write_hf_kimi_k3(const Architecture& a, Json& config) {
  const LinearAttention* linear = a.linear();
  if (a.latent() == nullptr || linear == nullptr || a.experts() == nullptr)
    fail(
        "Kimi-K3 has experts and both kinds of attention, and this model does not. It cannot be "
        "exported.");
  write_hf_latent(a, config);
  config.erase("head_dim");
  config.erase("qk_head_dim");
  const Experts& experts = *a.experts();
  write_hf_experts(experts, ExpertSize::kOwn, {"num_experts"}, config, "num_experts_per_token");
  config["linear_attn_config"].update(
      {{"full_attn_layers", kimi_layers(a, false, 1)},
       {"kda_layers", kimi_layers(a, true, 1)},
       {"num_heads", linear->value_heads},
       {"head_dim", linear->value_dim},
       {"short_conv_kernel_size", linear->conv_kernel_dim},
       {"gate_lower_bound", linear->gate_lower_bound < 0 ? Json(linear->gate_lower_bound) : Json()},
       {"use_full_rank_gate", true}});
  config.update({{"mla_use_nope", true},
                 {"mla_use_output_gate", true},
                 {"latent_moe_use_norm", true},
                 {"activation_situ_beta", kSituGateCap},
                 {"activation_situ_linear_beta", kSituUpCap},
                 {"attn_res_block_size", a.attn_res_block_size},
                 {"first_k_dense_replace", a.leading_dense_layers()},
                 {"num_shared_experts", experts.shared},
                 {"routed_expert_hidden_size", experts.latent},
                 {"moe_router_activation_func", experts.routing.scoring},
                 {"moe_renormalize", experts.routing.norm_topk_prob},
                 {"num_expert_group", experts.routing.groups},
                 {"topk_group", experts.routing.groups_per_token},
                 {"routed_scaling_factor", experts.routing.scaling}});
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
                      .write = write_maxtext_kimi_k3,
                      .scan = {.kind = ScanLayout::kBlocksAfterPrefix, .keeps_remainder = true},
                      .scans = has_alike_kimi_cycles,
                      .is_new_in_0_2_7 = true,
                      .size_keys = sizes,
                      .behaviour_keys = {"attn_res_block_size"_key, "kda_gate_lower_bound"_key}},
          .hf = {.model_type = "kimi_linear",
                 .causal_lm_class = "KimiLinearForCausalLM",
                 .multimodal_model_type = "kimi_k3",
                 .defaults = {{"max_position_embeddings", 1048576}},
                 .read = read_hf_kimi_k3,
                 .write = write_hf_kimi_k3,
                 .has_rope_by_layer_type = true,
                 .published_names = {{"^language_model.model.", "^model."},
                                     {"^language_model.lm_head.", "^lm_head."}}},
          .vllm = {.why_no_layout =
                       "MaxText has no converter that says where vLLM keeps its delta attention"},
          .describe_layer = describe_kimi_k3_layer,
          .describe_extras = [](const Module& root) {
            add_attention_residual(root.under("decoder", "model"), "output_attn", Role::kOfHead);
          }};
}

}  // namespace tensorferry
