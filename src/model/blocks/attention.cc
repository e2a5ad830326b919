#include "model/blocks/attention.h"

#include "base/error.h"
#include "model/blocks/latent_attention.h"
#include "model/family.h"

namespace tensorferry {
namespace {

struct HeadProjection {
  Names names;
  Dim heads;
  Dim head;
  int64_t first_fused_head = 0;
  Fold fold;
};

void add_projection(const Module& module, const GroupedAttention& attention,
                    HeadProjection projection) {
  Dims outputs = {projection.heads, projection.head};
  if (module.model().form.fused_qkv) {
    projection.names.maxtext = "qkv_proj";
    outputs[0] = Dim{"heads", projection.heads.size}.within(
        attention.query_heads + 2 * attention.kv_heads, projection.first_fused_head);
  }
  module.dense(projection.names, {module.embed()}, outputs, projection.fold);
  if (attention.qkv_bias) module.bias(projection.names, outputs, projection.fold);
}

void require_fusable(const GroupedAttention& attention, const Family& family) {
  if (!attention.gated && !attention.k_eq_v && !attention.kv_shared_layer) return;
  fail("fused_qkv=true does not apply to {}, whose {}. Leave it out.", family.title,
       attention.gated ? "queries are gated" : "layers do not all have keys and values");
}

}  // namespace

void add_attention(const Module& layer, const GroupedAttention& attention,
                   const AttentionOptions& options) {
  if (layer.model().form.fused_qkv) require_fusable(attention, *layer.architecture().family);
  const Module module = layer.under(options.maxtext, "self_attn");
  const int64_t queries = attention.query_heads;
  const Dim query_heads{"q_heads", queries, "base_num_query_heads"};
  const Dim kv_heads{"kv_heads", attention.kv_heads, options.kv_heads_key};
  const Dim head{"kv", attention.head_dim, options.head_dim_key};
  const Dim rotated_head{"kv", head.size, head.setting, true};
  const bool has_keys = !attention.kv_shared_layer;

  const Dim query_head = attention.gated ? Dim{"kv", 2 * head.size} : rotated_head;
  add_projection(
      module, attention,
      {{Role::kQuery, "query", "q_proj"}, query_heads, query_head, 0, options.query_fold});
  if (has_keys)
    add_projection(module, attention,
                   {{Role::kKey, "key", "k_proj"}, kv_heads, rotated_head, queries});
  if (has_keys && !attention.k_eq_v) {
    add_projection(module, attention,
                   {{Role::kValue, "value", "v_proj"}, kv_heads, head, queries + kv_heads.size});
  }

  const auto add_norm = [&](const Names& names, int64_t heads) {
    const bool spans = attention.qk_norm == QkNorm::kAcrossHeads;
    module.norm(names, spans ? Dim{"", heads * head.size} : rotated_head, options.norm_fold);
  };
  if (attention.qk_norm != QkNorm::kNone && attention.qk_norm != QkNorm::kWithoutScale) {
    add_norm({Role::kQueryNorm, "query_norm", "q_norm"}, queries);
    if (has_keys) add_norm({Role::kKeyNorm, "key_norm", "k_norm"}, kv_heads.size);
  }
  if (has_keys && attention.value_norm == ValueNorm::kWithScale)
    module.norm({Role::kValueNorm, "value_norm", ""}, head);

  const Names out{Role::kOut, "out", "o_proj"};
  // MaxText's axis is then flat, but Tunix's is not, so the block keeps the heads apart.
  const int64_t flat = queries * head.size;
  const Dims inputs = attention.gated ? Dims{Dim{"mlp", flat}.in_groups(queries, flat, 0)}
                                      : Dims{{"heads", queries, query_heads.setting}, head};
  module.dense(out, inputs, {options.outputs.value_or(module.embed())});
  if (attention.out_bias) module.bias(out, {module.embed()});
  if (attention.sinks) module.vector({Role::kSinks, "sinks", "sinks"}, {{"", queries}});
}

void add_llama_attention(const Module& layer, const LayerSpec& spec,
                         const AttentionOptions& options) {
  layer.norm({Role::kAttentionNorm, "pre_self_attention_layer_norm", "input_layernorm"});
  if (const LatentAttention* latent = spec.latent()) {
    add_latent_attention(layer.under(options.maxtext, "self_attn"), *latent);
  } else {
    add_attention(layer, *spec.grouped(), options);
  }
  layer.norm({Role::kMlpNorm, "post_self_attention_layer_norm", "post_attention_layernorm"});
}

void set_qk_norm(Architecture& a, QkNorm norm) {
  for (LayerSpec& layer : a.layers) layer.grouped()->qk_norm = norm;
}

void set_qk_norm_if(Architecture& a, bool has_norm) {
  set_qk_norm(a, has_norm ? QkNorm::kPerHead : QkNorm::kNone);
}

void set_attention_biases(Architecture& a, bool of_qkv, bool of_out) {
  for (LayerSpec& layer : a.layers) {
    layer.grouped()->qkv_bias = of_qkv;
    layer.grouped()->out_bias = of_out;
  }
}

}  // namespace tensorferry
