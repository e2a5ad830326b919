#include "model/blocks/latent_attention.h"

#include <algorithm>
#include <cmath>

#include "base/json.h"
#include "model/blocks/blocks.h"

namespace tensorferry {
namespace {

// transformers gives the latents' norms its default, whatever rms_norm_eps says.
constexpr double kHfEpsilon = 1e-6;

double rope_factor(const Architecture& a) {
  return a.rope.type == "default" ? 1 : std::max(1.0, a.rope.scaling.at("factor"));
}

// YaRN's gain goes into the softmax, squared, under any rotary scaling.
void finish(Architecture& a, double factor, double mscale) {
  a.head_dim = a.latent->plain_dim + a.latent->rope_dim;
  a.kv_heads = a.query_heads;
  a.query_scalar =
      static_cast<double>(a.head_dim) / std::pow(0.1 * mscale * std::log(factor) + 1, 4);
}

double mscale_of(const Architecture& a) {
  if (rope_factor(a) == 1) return 1;
  const double gain = std::pow(static_cast<double>(a.head_dim) / a.query_scalar, 0.25);
  return std::round(1e9 * (gain - 1) / (0.1 * std::log(rope_factor(a)))) / 1e9;
}

// Both sides spell these alike.
std::map<std::string, int64_t> sizes_of(const LatentAttention& latent) {
  return {{"q_lora_rank", latent.query_rank},
          {"kv_lora_rank", latent.kv_rank},
          {"qk_nope_head_dim", latent.plain_dim},
          {"qk_rope_head_dim", latent.rope_dim},
          {"v_head_dim", latent.value_dim}};
}

template <typename Source>
LatentAttention read_sizes(const Source& source, bool has_query_latent) {
  return {has_query_latent ? source.positive("q_lora_rank") : 0, source.positive("kv_lora_rank"),
          source.positive("qk_nope_head_dim"), source.positive("qk_rope_head_dim"),
          source.positive("v_head_dim")};
}

}  // namespace

void add_latent_attention(WeightList& weights, const std::string& module) {
  const Architecture& a = weights.architecture();
  const LatentAttention& latent = *a.latent;
  const auto kernel = [&](const char* role, const char* maxtext, const char* hf, const Dims& inputs,
                          const Dims& outputs) {
    weights.kernel({role, fmt::format("{}.{}.kernel", module, maxtext),
                    fmt::format("self_attn.{}.weight", hf)},
                   inputs, outputs);
  };
  const auto query_rank = [&](const char* logical) {
    return Dim{logical, latent.query_rank, "q_lora_rank"};
  };
  const auto kv_rank = [&](const char* logical) {
    return Dim{logical, latent.kv_rank, "kv_lora_rank"};
  };

  const Dims query = {query_heads_dim(a), {"kv", latent.plain_dim + latent.rope_dim}};
  if (latent.query_rank == 0) {
    kernel("query", "query", "q_proj", {embed_dim(a)}, query);
  } else {
    kernel("query_down", "wq_a", "q_a_proj", {embed_dim(a)}, {query_rank("q_lora_up_proj")});
    weights.vector({"query_norm", module + ".q_norm.scale", "self_attn.q_a_layernorm.weight"},
                   {query_rank("norm")});
    kernel("query_up", "wq_b", "q_b_proj", {query_rank("q_lora")}, query);
  }
  kernel("kv_down", "wkv_a", "kv_a_proj_with_mqa", {embed_dim(a)},
         {{"kv_lora_up_proj", latent.kv_rank + latent.rope_dim}});
  weights.vector({"kv_norm", module + ".kv_norm.scale", "self_attn.kv_a_layernorm.weight"},
                 {kv_rank("norm")});
  kernel("kv_up", "wkv_b", "kv_b_proj", {kv_rank("kv_lora")},
         {query_heads_dim(a, "kv_heads"), {"kv_head_dim", latent.plain_dim + latent.value_dim}});
  kernel("out", "out", "o_proj",
         {query_heads_dim(a, "heads"), {"kv", latent.value_dim, "v_head_dim"}}, {embed_dim(a)});
}

void read_hf_latent(const HfConfig& config, Architecture& a) {
  a.latent = read_sizes(config, config.number("q_lora_rank", 0) != 0);
  a.latent->epsilon = kHfEpsilon;
  const HfConfig scaling =
      config.child(config.has("rope_scaling") ? "rope_scaling" : "rope_parameters");
  finish(a, rope_factor(a), scaling.number("mscale_all_dim", 0));
}

void write_hf_latent(const Architecture& a, Json& config) {
  for (const auto& [key, size] : sizes_of(*a.latent)) config[key] = size > 0 ? Json(size) : Json();
  config["head_dim"] = a.latent->rope_dim;
  config["qk_head_dim"] = a.head_dim;
  if (!is_one_of(a.rope.type, {"linear", "llama3", "yarn"})) return;
  for (const char* key : {"rope_scaling", "rope_parameters"}) {
    Json& scaling = config[key];
    scaling["mscale"] = scaling["mscale_all_dim"] = mscale_of(a);
    // Two equal scales cancel, unless they are zero.
    if (member(scaling, "attention_factor") == 1 && mscale_of(a) != 0)
      scaling.erase("attention_factor");
  }
  config["rope_scaling"]["type"] = a.rope.type;  // As DeepSeek's own code reads it.
}

void read_maxtext_latent(const Settings& settings, Architecture& a) {
  a.latent = read_sizes(settings, settings.integer("q_lora_rank") > 0);
  a.latent->epsilon = a.epsilon;
  a.latent->rope_pairs = rotates_pairs(settings);
  const bool extended = settings.number("max_position_embeddings") >
                        settings.number("original_max_position_embeddings");
  finish(a, extended ? settings.number("rope_factor") : 1, settings.number("mscale"));
}

void write_maxtext_latent(const Architecture& a, Overrides& out) {
  for (const auto& [key, size] : sizes_of(*a.latent)) out[key] = format_setting(size);
  out.erase("head_dim");
  out["mscale"] = format_setting(mscale_of(a));
  out["rope_interleave"] = format_setting(a.latent->rope_pairs);
  if (a.rope.type != "default") return;
  // Only MaxText's YaRN rotates pairs, and at a factor of 1 it does nothing else.
  out["rope_type"] = "yarn";
  out["rope_factor"] = "1";
}

}  // namespace tensorferry
