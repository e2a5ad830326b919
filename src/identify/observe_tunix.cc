// The sizes that the shapes of one of Tunix's own models show, as MaxText's settings.

#include "identify/observe.h"
#include "model/family.h"
#include "weight_tree/evidence.h"

namespace tensorferry {
namespace {

// One axis of one of a layer's tensors, and the setting that it is.
struct SizeInLayer {
  const char* tensor;
  size_t axis;
  const char* key;
};

constexpr SizeInLayer kSizesInLayers[] = {
    {"attn.o_proj.w", 0, "base_num_query_heads"},
    {"attn.o_proj.w", 1, "head_dim"},
    {"attn.k_proj.w", 1, "base_num_kv_heads"},
    {"attn.attn_vec_einsum.w", 0, "base_num_query_heads"},
    {"attn.attn_vec_einsum.w", 1, "head_dim"},
    {"attn.qkv_einsum.w", 1, "base_num_kv_heads"},
    {"attn.kv_einsum.w", 1, "base_num_kv_heads"},
    {"attn.k_einsum.w", 0, "base_num_kv_heads"},
    {"mlp.down_proj.kernel", 0, "base_mlp_dim"},
    {"mlp.down_proj", 0, "num_experts"},
    {"mlp.down_proj", 1, "base_mlp_dim"},
    {"mlp.down_proj", 1, "base_moe_mlp_dim"},
    {"moe.linear", 0, "num_experts"},
    {"moe.linear", 1, "base_moe_mlp_dim"},
    {"per_layer_projection.w", 0, "hidden_size_per_layer_input"},
    {"linear_attn.A_log", 0, "gdn_num_value_heads"},
    {"linear_attn.norm.w", 0, "gdn_value_head_dim"},
    {"linear_attn.conv1d.kernel", 0, "gdn_conv_kernel_dim"}};

int64_t tunix_depth(const WeightTree& tree) {
  int64_t depth = 0;
  for (const auto& [name, tensor] : tree.tensors) {
    const Strings parts = split(name, '.');
    if (parts.size() > 2 && parts[0] == "layers" && is_digits(parts[1]) && parts[1].size() < 5)
      depth = std::max<int64_t>(depth, std::stoll(parts[1]) + 1);
  }
  return depth;
}

}  // namespace

Overrides observe_tunix_sizes(const WeightTree& tree, const Settings& settings) {
  std::map<std::string, Votes> votes;
  const int64_t depth = tunix_depth(tree);
  ++votes["base_num_decoder_layers"][depth];
  if (const Tensor* embedding = tree.embedding();
      embedding != nullptr && embedding->shape.size() == 2) {
    ++votes["vocab_size"][embedding->shape[0]];
    ++votes["base_emb_dim"][embedding->shape[1]];
  }
  const Architecture a = model_from_settings(settings).architecture;
  // Gemma 4's global layers have sizes of their own, and its last layers may have a wider MLP.
  const bool has_global_sizes = a.layers[0].has_layer_scalar;
  for (int64_t layer = 0; layer < depth; ++layer) {
    for (const SizeInLayer& size : kSizesInLayers) {
      const Tensor* tensor = tree.find(fmt::format("layers.{}.{}", layer, size.tensor));
      if (tensor == nullptr || size.axis >= tensor->shape.size()) continue;
      std::string key = size.key;
      if (key == "base_mlp_dim" && a.per_layer_input && layer > 0) continue;
      if (has_global_sizes && (layer + 1) % a.cycle == 0) {
        if (key == "head_dim") key = "global_head_dim";
        if (key == "base_num_kv_heads") key = "global_num_kv_heads";
      }
      ++votes[key][tensor->shape[size.axis]];
    }
  }
  Overrides sizes;
  for (const auto& [key, counts] : votes) {
    const bool follows_local = key == "global_num_kv_heads" && settings.integer(key) == 0;
    const int64_t stated =
        follows_local ? winner(votes["base_num_kv_heads"], 0) : settings.integer(key);
    if (const int64_t size = winner(counts, stated); size > 0 && size != stated)
      sizes[key] = format_setting(size);
  }
  return sizes;
}

}  // namespace tensorferry
