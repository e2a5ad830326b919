#include "model/blocks/blocks.h"
#include "model/blocks/experts.h"
#include "model/families/blueprints.h"

namespace tensorferry {
namespace {

constexpr int64_t kCycle = 6;

// The last layer of each cycle has full attention, with heads of its own.
void add_gemma4_attention(WeightList& weights, bool is_global, bool has_keys, bool has_values) {
  const Architecture& a = weights.architecture();
  const Settings& settings = weights.model().settings;
  const Modules attention = Modules(weights).under("self_attention");
  const auto size = [&](const char* global, const Dim& local) {
    return is_global && settings.integer(global) > 0 ? attention.size(global, local.logical)
                                                     : local;
  };
  const Dim embed = embed_dim(a);
  const Dim heads = query_heads_dim(a);
  const Dim kv_heads = size("global_num_kv_heads", kv_heads_dim(a));
  const Dim head = size("global_head_dim", head_size_dim(a));
  attention.dense("query", {embed}, {heads, head});
  attention.norm("query_norm", head);
  if (has_keys) {
    attention.dense("key", {embed}, {kv_heads, head});
    attention.norm("key_norm", head);
    if (has_values) attention.dense("value", {embed}, {kv_heads, head});
    if (settings.flag("v_norm_with_scale")) attention.norm("value_norm", head);
  }
  attention.dense("out", {query_heads_dim(a, "heads"), head}, {embed});
}

void add_layer_norms(WeightList& weights) {
  const Architecture& a = weights.architecture();
  const Modules layer(weights);
  layer.norm("pre_self_attention_norm", embed_dim(a));
  if (a.post_attention_norm) layer.norm("post_self_attention_norm", embed_dim(a));
  layer.norm("pre_ffw_norm", embed_dim(a));
  if (a.post_mlp_norm) layer.norm("post_ffw_norm", embed_dim(a));
  layer.array("layer_scalar", {{"", 1}});
}

class Gemma4 : public BlueprintFamily {
 public:
  Gemma4() : BlueprintFamily("Gemma 4", "gemma4") {}

  bool keeps_remainder() const override { return true; }

  void describe_layer(WeightList& weights, int64_t layer) const override {
    const Architecture& a = weights.architecture();
    const bool is_global = layer % kCycle == kCycle - 1;
    add_layer_norms(weights);
    add_gemma4_attention(weights, is_global, true,
                         !is_global || !weights.model().settings.flag("share_kv_projections"));
    if (!a.experts) return add_gated_mlp(weights, "mlp");
    const Modules mlp = Modules(weights).under("mlp");
    add_routed_experts(weights, {"mlp.moe_block.MoeBlock_0"});
    mlp.array("moe_block.MoeBlock_0.per_expert_scale", {mlp.size("num_experts", kExpertAxis)});
    add_gated_mlp(weights, {"shared_", "mlp.moe_block.shared_experts", "mlp"},
                  {"mlp", a.experts->shared * a.mlp, a.experts->shared == 1 ? "base_mlp_dim" : ""});
    mlp.array("pre_forward_scale_2", {embed_dim(a)});
    for (const char* norm : {"pre_feedforward_layernorm_2", "post_feedforward_layernorm_1",
                             "post_feedforward_layernorm_2"}) {
      mlp.norm(norm, embed_dim(a));
    }
  }

  LayerSlot slot(const Architecture& a, int64_t layer) const override {
    return slot_in_nested_cycle(a, layer, "scanned_blocks");
  }

  void read_maxtext(const Settings& settings, Architecture& a) const override {
    a.cycle = kCycle;
    if (settings.integer("num_experts") > 1) read_experts_beside_mlp(settings, a);
    a.post_attention_norm = settings.flag("use_post_attn_norm");
    a.post_mlp_norm = settings.flag("use_post_ffw_norm");
  }
};

// Each layer also gets an embedding of its own, and the last layers reuse earlier keys and values.
class Gemma4Small : public BlueprintFamily {
 public:
  Gemma4Small() : BlueprintFamily("Gemma 4 E", "gemma4_small") {}

  bool scans(const Settings& /*settings*/) const override { return false; }

  void describe_ends(WeightList& weights) const override {
    add_ends(weights, {}, {});
    if (weights.model().settings.integer(kOwnWidth) < 1) return;
    const Modules embedder = Modules(weights).under("decoder.per_layer_embedder");
    const int64_t all = weights.architecture().layers * embedder.size(kOwnWidth).size;
    embedder.array("embed_tokens_per_layer",
                   {embedder.size("vocab_size_per_layer_input", "vocab"), {"embed_vocab", all}});
    embedder.dense("per_layer_model_projection", {embed_dim(weights.architecture())},
                   {{"mlp", all}});
    embedder.norm("per_layer_projection_norm", embedder.size(kOwnWidth));
  }

  void describe_layer(WeightList& weights, int64_t layer) const override {
    const Architecture& a = weights.architecture();
    const Settings& settings = weights.model().settings;
    const int64_t cycle = weights.model().name() == "gemma4-e2b" ? kCycle - 1 : kCycle;
    const int64_t first_sharing =
        a.layers - std::max<int64_t>(0, settings.integer("num_kv_shared_layers"));
    const bool shares = first_sharing > 0 && layer >= first_sharing;
    add_layer_norms(weights);
    add_gemma4_attention(weights, layer % cycle == cycle - 1, !shares, true);
    const bool is_wide = shares && settings.flag("use_double_wide_mlp");
    add_gated_mlp(weights, {"", "mlp", "mlp"}, is_wide ? Dim{"mlp", 2 * a.mlp} : mlp_dim(a));
    if (settings.integer(kOwnWidth) < 1) return;
    const Modules own(weights);
    own.dense("per_layer_input_gate", {embed_dim(a)}, {own.size(kOwnWidth, "mlp")});
    own.dense("per_layer_projection", {own.size(kOwnWidth, "mlp")}, {embed_dim(a)});
    own.norm("post_per_layer_input_norm", embed_dim(a));
  }

  void read_maxtext(const Settings& /*settings*/, Architecture& a) const override {
    a.post_attention_norm = a.post_mlp_norm = true;
  }

 private:
  static constexpr const char* kOwnWidth = "hidden_size_per_layer_input";
};

}  // namespace

const Family& gemma4() {
  static const Gemma4 family;
  return family;
}

const Family& gemma4_small() {
  static const Gemma4Small family;
  return family;
}

}  // namespace tensorferry
