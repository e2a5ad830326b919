#include "model/families/gemma.h"

#include "base/json.h"
#include "model/blocks/blocks.h"
#include "model/hf_model.h"

namespace tensorferry {
namespace {

// The norms in MaxText's Gemma layers ignore the setting.
constexpr double kLayerEpsilon = 1e-6;

Family::Names with_shared_defaults(Family::Names names) {
  names.hf_defaults = fmt::format(
      R"({{"hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
           "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
           "query_pre_attn_scalar": 256, "sliding_window": 4096, "tie_word_embeddings": true, {}}})",
      names.hf_defaults);
  return names;
}

Json cap_or_null(double cap) { return cap == 0 ? Json() : Json(cap); }

}  // namespace

Gemma::Gemma(Names names, int64_t cycle)
    : Family(with_shared_defaults(std::move(names))), cycle_(cycle) {}

void Gemma::add_layer(WeightList& weights, const std::string& suffix, Fold query) {
  const Fold one = Fold::plus(1);
  add_norm(weights, {"attention_norm", "pre_self_attention_norm" + suffix, "input_layernorm"}, one);
  add_attention(weights, "self_attention" + suffix, query, one);
  if (weights.architecture().post_attention_norm) {
    add_norm(
        weights,
        {"post_attention_norm", "post_self_attention_norm" + suffix, "post_attention_layernorm"},
        one);
  }
  add_norm(weights, {"mlp_norm", "pre_ffw_norm" + suffix, "pre_feedforward_layernorm"}, one);
  add_gated_mlp(weights, "mlp" + suffix);
  if (weights.architecture().post_mlp_norm) {
    add_norm(weights, {"post_mlp_norm", "post_ffw_norm" + suffix, "post_feedforward_layernorm"},
             one);
  }
}

void Gemma::read_hf(const HfConfig& config, Architecture& a) const {
  a.post_attention_norm = a.post_mlp_norm = true;
  a.activation = read_activation(config, "hidden_activation", "gelu_pytorch_tanh");
  a.query_scalar = config.number("query_pre_attn_scalar");
  a.attention_cap = config.number("attn_logit_softcapping", 0);
  a.logit_cap = config.number("final_logit_softcapping", 0);
  a.windows = cycled_windows(a.layers, config.positive("sliding_window_pattern", cycle_),
                             config.positive("sliding_window", 0));
  read_layer_types(config, a);
}

void Gemma::write_hf(const Architecture& a, Json& config) const {
  config.erase("hidden_act");
  config["hidden_activation"] = a.activation;
  config["query_pre_attn_scalar"] = whole_if_possible(a.query_scalar);
  config["attn_logit_softcapping"] = cap_or_null(a.attention_cap);
  config["final_logit_softcapping"] = cap_or_null(a.logit_cap);
  write_windows(a, config);
}

void Gemma::read_maxtext(const Settings& settings, Architecture& a) const {
  a.post_attention_norm = settings.flag("use_post_attn_norm");
  a.post_mlp_norm = settings.flag("use_post_ffw_norm");
  a.attention_cap = settings.number("attn_logits_soft_cap");
  a.windows = cycled_windows(a.layers, cycle_, settings.integer("sliding_window_size"));
  // The 27B models scale their queries by the hidden size per head.
  if (settings.text("model_name").ends_with("-27b")) {
    const int64_t per_head =
        settings.positive("base_emb_dim") / settings.positive("base_num_query_heads");
    a.query_scalar = static_cast<double>(per_head);
  }
  const double local_base = settings.number("local_rope_max_timescale");
  if (local_base > 0 && is_one_of(a.rope.type, {"default", "linear"}))
    a.window_rope.base = local_base;
  if (a.epsilon != kLayerEpsilon) {
    a.unsupported.push_back(fmt::format(
        "a norm epsilon of {} at the end but always {} in the layers", a.epsilon, kLayerEpsilon));
  }
  if (a.tied && !settings.flag("normalize_embedding_logits")) {
    a.unsupported.emplace_back("normalize_embedding_logits=false");
  }
}

void Gemma::write_maxtext(const Architecture& a, Overrides& out) const {
  out["attn_logits_soft_cap"] = format_setting(a.attention_cap);
  out["final_logits_soft_cap"] = format_setting(a.logit_cap);
  if (a.widest_window() > 0) out["sliding_window_size"] = format_setting(a.widest_window());
}

}  // namespace tensorferry
