#include "model/blocks/latent_attention.h"

#include <cmath>

#include "base/json.h"
#include "model/maxtext_rope.h"

namespace tensorferry {
namespace {

// transformers gives the latents' norms its default, whatever rms_norm_eps says.
constexpr double kHfLatentEpsilon = 1e-6;

// Both sides spell these alike.
std::vector<std::pair<ModelKey, int64_t LatentAttention::*>> latent_sizes() {
  return {{"q_lora_rank"_key, &LatentAttention::q_lora_rank},
          {"kv_lora_rank"_key, &LatentAttention::kv_lora_rank},
          {"qk_nope_head_dim"_key, &LatentAttention::qk_nope_head_dim},
          {"qk_rope_head_dim"_key, &LatentAttention::qk_rope_head_dim},
          {"v_head_dim"_key, &LatentAttention::v_head_dim}};
}

double rope_factor(const Rope& rope) {
  return rope.scaling.contains("factor") ? std::max(1.0, rope.scaling.at("factor")) : 1;
}

// YaRN's gain goes into the softmax, squared, under any RoPE scaling.
void use_latent(LatentAttention latent, double factor, double mscale, Architecture& a) {
  latent.heads = a.layers[0].heads().query_heads;
  const double gain = 0.1 * mscale * std::log(factor) + 1;
  for (LayerSpec& layer : a.layers) {
    layer.attention = latent;
    layer.query_scalar = static_cast<double>(latent.qk_head_dim()) / std::pow(gain, 4);
  }
}

double mscale_of(const LayerSpec& layer) {
  const double factor = rope_factor(layer.rope);
  if (factor == 1) return 1;
  const double gain =
      std::pow(static_cast<double>(layer.heads().head_dim) / layer.query_scalar, 0.25);
  return std::round(1e9 * (gain - 1) / (0.1 * std::log(factor))) / 1e9;
}

}  // namespace

void add_latent_attention(const Module& module, const LatentAttention& latent, const char* gate) {
  const auto heads = [&](const char* logical) {
    return Dim{logical, latent.heads, "base_num_query_heads"};
  };
  const auto query_rank = [&](const char* logical) {
    return Dim{logical, latent.q_lora_rank, "q_lora_rank"};
  };
  const Dim kv_rank{"kv_lora", latent.kv_lora_rank, "kv_lora_rank"};
  const Dim embed = module.embed();
  const Dims query = {heads("q_heads"), {"kv", latent.qk_head_dim()}};
  if (latent.q_lora_rank == 0) {
    module.dense({Role::kQuery, "query", "q_proj"}, {embed}, query);
  } else {
    module.dense({Role::kQueryDown, "wq_a", "q_a_proj"}, {embed}, {query_rank("q_lora_up_proj")});
    module.norm({Role::kQueryDownNorm, "q_norm", "q_a_layernorm"}, query_rank(""));
    module.dense({Role::kQueryUp, "wq_b", "q_b_proj"}, {query_rank("q_lora")}, query);
  }
  module.dense({Role::kKvDown, "wkv_a", "kv_a_proj_with_mqa"}, {embed},
               {{"kv_lora_up_proj", latent.kv_lora_rank + latent.qk_rope_head_dim}});
  module.norm({Role::kKvDownNorm, "kv_norm", "kv_a_layernorm"}, kv_rank);
  module.dense({Role::kKvUp, "wkv_b", "kv_b_proj"}, {kv_rank},
               {heads("kv_heads"), {"kv_head_dim", latent.qk_nope_head_dim + latent.v_head_dim}});
  const Dim value{"kv", latent.v_head_dim, "v_head_dim"};
  module.dense({Role::kOut, "out", "o_proj"}, {heads("heads"), value}, {embed});
  if (latent.gated)
    module.dense({Role::kAttentionGate, gate, gate}, {embed}, {heads("q_heads"), value});
  if (latent.sinks) module.vector({Role::kSinks, "sinks", "sinks"}, {{"", latent.heads}});
}

std::vector<ModelKey> latent_size_keys() {
  std::vector<ModelKey> keys;
  for (const auto& [key, size] : latent_sizes()) keys.push_back(key);
  return keys;
}

void read_hf_latent(const HfConfig& config, bool rope_interleave, Architecture& a) {
  LatentAttention latent{.rope_interleave = rope_interleave, .epsilon = kHfLatentEpsilon};
  for (const auto& [key, size] : latent_sizes()) {
    if (size != &LatentAttention::q_lora_rank || config.number(key.name(), 0) != 0)
      latent.*size = config.positive(key.name());
  }
  const HfConfig scaling =
      config.child(config.has("rope_scaling") ? "rope_scaling" : "rope_parameters");
  use_latent(latent, rope_factor(a.layers[0].rope), scaling.number("mscale_all_dim", 0), a);
}

void write_hf_latent(const Architecture& a, Json& config) {
  const LayerSpec& layer = a.global_layer();
  const LatentAttention& latent = *layer.latent();
  for (const auto& [key, size] : latent_sizes())
    config[key.name()] = latent.*size > 0 ? Json(latent.*size) : Json();
  config["head_dim"] = latent.qk_rope_head_dim;
  config["qk_head_dim"] = latent.qk_head_dim();
  if (!is_one_of(layer.rope.type, {"linear", "llama3", "yarn"})) return;
  for (const char* key : {"rope_scaling", "rope_parameters"}) {
    Json& scaling = config[key];
    scaling["mscale"] = scaling["mscale_all_dim"] = mscale_of(layer);
    // Two equal scales cancel, unless they are zero.
    if (member(scaling, "attention_factor") == 1 && mscale_of(layer) != 0)
      scaling.erase("attention_factor");
  }
  config["rope_scaling"]["type"] = layer.rope.type;  // As DeepSeek's own code reads it.
}

void read_maxtext_latent(const ModelSettings& settings, Architecture& a) {
  LatentAttention latent{.rope_interleave = rotates_pairs(settings), .epsilon = a.epsilon};
  for (const auto& [key, size] : latent_sizes())
    latent.*size =
        size == &LatentAttention::q_lora_rank ? settings.count(key) : settings.positive(key);
  const bool is_extended = settings.number("max_position_embeddings"_key) >
                           settings.number("original_max_position_embeddings"_key);
  use_latent(latent, is_extended ? settings.number("rope_factor"_key) : 1,
             settings.number("mscale"_key), a);
}

void write_maxtext_latent(const Architecture& a, SettingsWriter& out) {
  const LayerSpec& layer = a.global_layer();
  for (const auto& [key, size] : latent_sizes()) out.set(key, layer.latent()->*size);
  out.set("mscale"_key, mscale_of(layer));
  out.set("rope_interleave"_key, layer.latent()->rope_interleave);
  if (layer.rope.type != "default") return;
  // Only MaxText's YaRN rotates pairs, and at a factor of 1 it does nothing else.
  out.set("rope_type"_key, "yarn");
  out.set("rope_factor"_key, "1");
}

}  // namespace tensorferry
