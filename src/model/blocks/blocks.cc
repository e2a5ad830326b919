#include "model/blocks/blocks.h"

#include "base/error.h"
#include "model/blocks/latent_attention.h"
#include "model/family.h"
#include "model/folds.h"

namespace tensorferry {
namespace {

struct Projection {
  const char* role;
  Dim heads;
  Dim head;
  int64_t first_fused_head;
  Fold fold;
};

void add_projection(WeightList& weights, const std::string& module, const Projection& projection) {
  const Architecture& a = weights.architecture();
  const std::string role = projection.role;
  std::string maxtext = fmt::format("{}.{}", module, role);
  Dims outputs = {projection.heads, projection.head};
  if (weights.model().form.fused_qkv) {
    maxtext = module + ".qkv_proj";
    outputs[0] = Dim{"heads", projection.heads.size}.within(a.query_heads + 2 * a.kv_heads,
                                                            projection.first_fused_head);
  }
  const std::string hf = fmt::format("self_attn.{}_proj", role[0]);
  weights.kernel({role, maxtext + ".kernel", hf + ".weight"}, {embed_dim(a)}, outputs,
                 projection.fold);
  if (a.qkv_bias) {
    weights.vector({role + "_bias", maxtext + ".bias", hf + ".bias"}, outputs, projection.fold);
  }
}

// The norms of Qwen's hybrids are not sharded.
const char* norm_axis(const Architecture& a) { return a.linear ? "" : "norm"; }

void add_head_norm(WeightList& weights, const std::string& module, const std::string& part,
                   int64_t heads, Fold fold) {
  const Architecture& a = weights.architecture();
  const WeightList::Names names{part + "_norm", fmt::format("{}.{}_norm.scale", module, part),
                                fmt::format("self_attn.{}_norm.weight", part[0])};
  const Dim one_head{norm_axis(a), a.head_dim, "head_dim", true};
  weights.vector(names, {a.qk_norm_spans_heads ? Dim{"norm", heads * a.head_dim} : one_head}, fold);
}

}  // namespace

Dim embed_dim(const Architecture& a, const char* logical) {
  return {logical, a.embed, "base_emb_dim"};
}

Dim query_heads_dim(const Architecture& a, const char* logical) {
  return {logical, a.query_heads, "base_num_query_heads"};
}

Dim kv_heads_dim(const Architecture& a) { return {"kv_heads", a.kv_heads, "base_num_kv_heads"}; }

Dim head_size_dim(const Architecture& a) { return {"kv", a.head_dim, "head_dim"}; }

Dim mlp_dim(const Architecture& a) { return {"mlp", a.mlp, "base_mlp_dim"}; }

void add_ends(WeightList& weights, Fold embedding, Fold norm) {
  const Architecture& a = weights.architecture();
  const MaxTextForm& form = weights.model().form;
  const Dim vocab = Dim{"vocab", a.vocab, "vocab_size"}.within(form.vocab_rows);
  const Dim embed = embed_dim(a, "embed_vocab");
  // transformers does not scale tied logits, so the final norm takes that factor.
  if (folds_logit_scale(weights.model())) {
    norm = Fold::over_root_of(static_cast<double>(a.embed)).inverse();
  }
  weights.table({"embedding", kMaxTextEmbedding, kHfEmbedding}, vocab, embed, embedding);
  add_norm(weights, {"final_norm", "decoder.decoder_norm", "model.norm"}, norm);
  if (!a.tied) weights.kernel({"head", kMaxTextHead, kHfHead}, {embed}, {vocab});
}

void add_norm(WeightList& weights, const WeightList::Names& names, Fold fold) {
  weights.vector({names.role, names.maxtext + ".scale", names.hf + ".weight"},
                 {embed_dim(weights.architecture(), norm_axis(weights.architecture()))}, fold);
}

void add_attention(WeightList& weights, const std::string& module, Fold query, Fold norm) {
  const Architecture& a = weights.architecture();
  const Dim query_heads = query_heads_dim(a);
  const Dim kv_heads = kv_heads_dim(a);
  const Dim head = head_size_dim(a);
  const Dim rope_head{"kv", a.head_dim, "head_dim", true};
  if (a.gated_queries && weights.model().form.fused_qkv) {
    fail("fused_qkv=true does not apply to {}, whose queries are gated. Leave it out.",
         a.family->names().title);
  }
  const Dim query_head = a.gated_queries ? Dim{"kv", 2 * a.head_dim} : rope_head;
  add_projection(weights, module, {"query", query_heads, query_head, 0, query});
  add_projection(weights, module, {"key", kv_heads, rope_head, a.query_heads, {}});
  add_projection(weights, module, {"value", kv_heads, head, a.query_heads + a.kv_heads, {}});
  if (a.qk_norm) {
    add_head_norm(weights, module, "query", a.query_heads, norm);
    add_head_norm(weights, module, "key", a.kv_heads, norm);
  }
  const Dims heads = a.gated_queries ? Dims{{"mlp", a.query_heads * a.head_dim}}
                                     : Dims{query_heads_dim(a, "heads"), head};
  weights.kernel({"out", module + ".out.kernel", "self_attn.o_proj.weight"}, heads, {embed_dim(a)});
  if (a.out_bias)
    weights.vector({"out_bias", module + ".out.bias", "self_attn.o_proj.bias"}, {embed_dim(a)});
  if (a.sinks)
    weights.vector({"sinks", module + ".sinks", "self_attn.sinks"}, {{"", a.query_heads}});
}

void add_gated_mlp(WeightList& weights, const std::string& module) {
  add_gated_mlp(weights, {"", module, "mlp"}, mlp_dim(weights.architecture()));
}

void add_gated_mlp(WeightList& weights, const WeightList::Names& names, const Dim& inner) {
  const MaxTextForm& form = weights.model().form;
  const Dim embed = embed_dim(weights.architecture());
  const auto named = [&](const char* role, const std::string& kernel) {
    return WeightList::Names{names.role + role, fmt::format("{}.{}.kernel", names.maxtext, kernel),
                             fmt::format("{}.{}_proj.weight", names.hf, role)};
  };
  if (!form.gated_mlp) {
    weights.kernel(named("up", "wi"), {embed}, {inner});
  } else if (form.fused_mlp) {
    weights.kernel(named("gate", "wi"), {embed}, {Dim::slot(kActivationsAxis, 0, 2), inner});
    weights.kernel(named("up", "wi"), {embed}, {Dim::slot(kActivationsAxis, 1, 2), inner});
  } else {
    weights.kernel(named("gate", "wi_0"), {embed}, {inner});
    weights.kernel(named("up", "wi_1"), {embed}, {inner});
  }
  weights.kernel(named("down", "wo"), {inner}, {embed});
}

void add_llama_attention(WeightList& weights, Fold query, const std::string& module) {
  add_norm(weights, {"attention_norm", "pre_self_attention_layer_norm", "input_layernorm"});
  if (weights.architecture().latent) {
    add_latent_attention(weights, module);
  } else {
    add_attention(weights, module, query);
  }
  add_norm(weights, {"mlp_norm", "post_self_attention_layer_norm", "post_attention_layernorm"});
}

void add_llama_layer(WeightList& weights, Fold query) {
  add_llama_attention(weights, query);
  add_gated_mlp(weights, "mlp");
}

}  // namespace tensorferry
