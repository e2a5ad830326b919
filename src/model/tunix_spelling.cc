#include "model/tunix_spelling.h"

#include <algorithm>

#include "base/error.h"
#include "model/family.h"
#include "model/tunix_models.h"

namespace tensorferry {
namespace {

// Tunix's order of axes. D is the hidden size, N the heads and H one head, as in its einsums.
enum class TunixAxes : uint8_t {
  kSame,
  kReversed,
  kDNH,
  kNDH,
  kNHD,
  kConv2d,           // [height, width, inputs, outputs]
  kBatchOfOne,       // A new first axis.
  kFirstTwoSwapped,  // Of three.
};

struct TunixTensor {
  std::string name;
  TunixAxes axes = TunixAxes::kSame;
  // Above 0, the tensor stacks this many weights on a first axis, and this is number `slot`.
  int64_t slots = 0;
  int64_t slot = 0;
};

// By transformers' name.
using TunixTensors = std::map<std::string, TunixTensor>;
using enum TunixAxes;

const TunixTensors& llama_and_qwen_tensors() {
  static const TunixTensors tensors = {
      {"model.embed_tokens.weight", {kTunixEmbedding}},
      {"model.norm.weight", {"final_norm.w"}},
      {"lm_head.weight", {kTunixHead, kReversed}},
      {"input_layernorm.weight", {"input_layernorm.w"}},
      {"post_attention_layernorm.weight", {"post_attention_layernorm.w"}},
      {"self_attn.q_proj.weight", {"attn.q_proj.w", kDNH}},
      {"self_attn.k_proj.weight", {"attn.k_proj.w", kDNH}},
      {"self_attn.v_proj.weight", {"attn.v_proj.w", kDNH}},
      {"self_attn.o_proj.weight", {"attn.o_proj.w", kNHD}},
      {"self_attn.q_proj.bias", {"attn.q_bias"}},
      {"self_attn.k_proj.bias", {"attn.k_bias"}},
      {"self_attn.v_proj.bias", {"attn.v_bias"}},
      {"self_attn.q_norm.weight", {"attn.q_norm.w"}},
      {"self_attn.k_norm.weight", {"attn.k_norm.w"}},
      {"linear_attn.in_proj_qkv.weight", {"linear_attn.in_proj_qkv.kernel", kReversed}},
      {"linear_attn.in_proj_z.weight", {"linear_attn.in_proj_z.kernel", kReversed}},
      {"linear_attn.in_proj_b.weight", {"linear_attn.in_proj_b.kernel", kReversed}},
      {"linear_attn.in_proj_a.weight", {"linear_attn.in_proj_a.kernel", kReversed}},
      {"linear_attn.conv1d.weight", {"linear_attn.conv1d.kernel", kReversed}},
      {"linear_attn.out_proj.weight", {"linear_attn.out_proj.kernel", kReversed}},
      {"linear_attn.A_log", {"linear_attn.A_log"}},
      {"linear_attn.dt_bias", {"linear_attn.dt_bias"}},
      {"linear_attn.norm.weight", {"linear_attn.norm.w"}},
      {"mlp.gate_proj.weight", {"mlp.gate_proj.kernel", kReversed}},
      {"mlp.up_proj.weight", {"mlp.up_proj.kernel", kReversed}},
      {"mlp.down_proj.weight", {"mlp.down_proj.kernel", kReversed}},
      {"mlp.gate.weight", {"mlp.router.kernel", kReversed}},
      {"mlp.experts.{}.gate_proj.weight", {"mlp.gate_proj", kReversed}},
      {"mlp.experts.{}.up_proj.weight", {"mlp.up_proj", kReversed}},
      {"mlp.experts.{}.down_proj.weight", {"mlp.down_proj", kReversed}}};
  return tensors;
}

const TunixTensors& gemma_tensors() {
  static const TunixTensors tensors = {
      {"model.embed_tokens.weight", {kTunixEmbedding}},
      {"model.norm.weight", {"final_norm.scale"}},
      {"model.embed_tokens_per_layer.weight", {"embedder.per_layer_input_embedding"}},
      {"model.per_layer_model_projection.weight",
       {"embedder.per_layer_model_projection.w", kReversed}},
      {"model.per_layer_projection_norm.weight", {"embedder.per_layer_projection_norm.scale"}},
      {"input_layernorm.weight", {"pre_attention_norm.scale"}},
      {"post_attention_layernorm.weight", {"post_attention_norm.scale"}},
      {"pre_feedforward_layernorm.weight", {"pre_ffw_norm.scale"}},
      {"post_feedforward_layernorm.weight", {"post_ffw_norm.scale"}},
      {"self_attn.q_proj.weight", {"attn.q_einsum.w", kNDH}},
      {"self_attn.k_proj.weight", {"attn.kv_einsum.w", kNDH, 2, 0}},
      {"self_attn.v_proj.weight", {"attn.kv_einsum.w", kNDH, 2, 1}},
      {"self_attn.o_proj.weight", {"attn.attn_vec_einsum.w", kNHD}},
      {"self_attn.q_norm.weight", {"attn._query_norm.scale"}},
      {"self_attn.k_norm.weight", {"attn._key_norm.scale"}},
      {"mlp.gate_proj.weight", {"mlp.gate_proj.kernel", kReversed}},
      {"mlp.up_proj.weight", {"mlp.up_proj.kernel", kReversed}},
      {"mlp.down_proj.weight", {"mlp.down_proj.kernel", kReversed}},
      {"layer_scalar", {"skip_scale"}},
      {"post_feedforward_layernorm_1.weight", {"dense_post_ffw_norm.scale"}},
      {"pre_feedforward_layernorm_2.weight", {"moe_pre_ffw_norm.scale"}},
      {"post_feedforward_layernorm_2.weight", {"moe_post_ffw_norm.scale"}},
      {"router.proj.weight", {"moe.router_logits", kReversed}},
      {"router.scale", {"moe.router_scale"}},
      {"router.per_expert_scale", {"moe.per_expert_scale"}},
      {"experts.{}.gate_proj.weight", {"moe.gating_einsum", kSame, 2, 0}},
      {"experts.{}.up_proj.weight", {"moe.gating_einsum", kSame, 2, 1}},
      {"experts.{}.down_proj.weight", {"moe.linear", kReversed}},
      {"per_layer_input_gate.weight", {"per_layer_input_gate.w", kReversed}},
      {"per_layer_projection.weight", {"per_layer_projection.w", kReversed}},
      {"post_per_layer_input_norm.weight", {"post_per_layer_input_norm.scale"}}};
  return tensors;
}

const TunixTensors& gemma3_tower_tensors() {
  static const TunixTensors tensors = [] {
    const std::string siglip = "vision_encoder.siglip_encoder.";
    TunixTensors all = {
        {"vision_tower.embeddings.patch_embedding.weight", {siglip + "embedding.kernel", kConv2d}},
        {"vision_tower.embeddings.patch_embedding.bias", {siglip + "embedding.bias"}},
        {"vision_tower.embeddings.position_embedding.weight",
         {siglip + "pos_embedding", kBatchOfOne}},
        {"vision_tower.post_layernorm.weight", {siglip + "transformer.encoder_norm.scale"}},
        {"vision_tower.post_layernorm.bias", {siglip + "transformer.encoder_norm.bias"}},
        {"multi_modal_projector.mm_input_projection_weight", {"embedder.mm_input_projection.w"}},
        {"multi_modal_projector.mm_soft_emb_norm.weight",
         {"embedder.mm_soft_embedding_norm.scale"}},
        {"layer_norm1.weight", {"ln1.scale"}},
        {"layer_norm1.bias", {"ln1.bias"}},
        {"layer_norm2.weight", {"ln2.scale"}},
        {"layer_norm2.bias", {"ln2.bias"}}};
    const std::map<std::string, std::string> linears = {{"self_attn.q_proj", "attn.query_proj"},
                                                        {"self_attn.k_proj", "attn.key_proj"},
                                                        {"self_attn.v_proj", "attn.value_proj"},
                                                        {"self_attn.out_proj", "attn.out_proj"},
                                                        {"mlp.fc1", "mlp.fc1"},
                                                        {"mlp.fc2", "mlp.fc2"}};
    for (const auto& [theirs, own] : linears) {
      all[theirs + ".weight"] = {own + ".kernel", kReversed};
      all[theirs + ".bias"] = {own + ".bias"};
    }
    return all;
  }();
  return tensors;
}

const TunixTensors& gemma4_tower_tensors() {
  static const TunixTensors tensors = {
      {"embed_vision.embedding_projection.weight", {"embedder.mm_input_projection.w", kReversed}},
      {"vision_tower.patch_embedder.position_embedding_table",
       {"vision_encoder.entry.pos_emb", kFirstTwoSwapped}},
      {"vision_tower.patch_embedder.input_proj.weight",
       {"vision_encoder.entry.input_projection.w", kReversed}},
      {"vision_tower.std_scale", {"vision_encoder.standardize.scale"}},
      {"vision_tower.std_bias", {"vision_encoder.standardize.bias"}},
      {"input_layernorm.weight", {"pre_attention_norm.scale"}},
      {"post_attention_layernorm.weight", {"post_attention_norm.scale"}},
      {"pre_feedforward_layernorm.weight", {"pre_ffw_norm.scale"}},
      {"post_feedforward_layernorm.weight", {"post_ffw_norm.scale"}},
      {"self_attn.q_norm.weight", {"attn.query_norm.scale"}},
      {"self_attn.k_norm.weight", {"attn.key_norm.scale"}},
      {"self_attn.q_proj.linear.weight", {"attn.q_einsum.w", kNDH}},
      {"self_attn.k_proj.linear.weight", {"attn.kv_einsum.w", kNDH, 2, 0}},
      {"self_attn.v_proj.linear.weight", {"attn.kv_einsum.w", kNDH, 2, 1}},
      {"self_attn.o_proj.linear.weight", {"attn.attn_vec_einsum.w", kNHD}},
      {"mlp.gate_proj.linear.weight", {"mlp.gating_einsum.w", kSame, 2, 0}},
      {"mlp.up_proj.linear.weight", {"mlp.gating_einsum.w", kSame, 2, 1}},
      {"mlp.down_proj.linear.weight", {"mlp.linear.w", kReversed}}};
  return tensors;
}

// Where a layer of one Gemma differs from the table.
void adjust_gemma_layer(const TunixModel& tunix, const GroupedAttention& attention,
                        const Role& role, TunixTensor& tensor) {
  const bool is_gemma4 = tunix.module == "gemma4";
  if (role == Role::kPostAttentionNorm && tunix.module == "gemma")
    tensor.name = "post_attn_norm.scale";
  if (role == Role::kKey && attention.k_eq_v) tensor = {"attn.k_einsum.w", kNDH};
  if (is_gemma4 || attention.query_heads != attention.kv_heads) return;
  if (role == Role::kQuery) tensor = {"attn.qkv_einsum.w", kNDH, 3, 0};
  if (role == Role::kKey) tensor = {"attn.qkv_einsum.w", kNDH, 3, 1};
  if (role == Role::kValue) tensor = {"attn.qkv_einsum.w", kNDH, 3, 2};
}

TunixTensor tunix_tensor(const Architecture& a, const Weight& weight) {
  const TunixModel& tunix = tunix_model(*a.family);
  const bool is_of_tower = weight.role.tower != Tower::kNone;
  const bool is_siglip = tunix.module == "gemma3";
  const TunixTensors& table = !tunix.is_gemma ? llama_and_qwen_tensors()
                              : !is_of_tower  ? gemma_tensors()
                              : is_siglip     ? gemma3_tower_tensors()
                                              : gemma4_tower_tensors();
  std::string name = weight.hf.name;
  std::string prefix;
  const std::string layers = is_of_tower ? "vision_tower.encoder.layers." : "model.layers.";
  if (name.starts_with(layers)) {
    const size_t end = name.find('.', layers.size()) + 1;
    prefix = !is_of_tower ? "layers."
             : is_siglip  ? "vision_encoder.siglip_encoder.transformer.blocks."
                          : "vision_encoder.layers.";
    prefix += name.substr(layers.size(), end - layers.size());
    name.erase(0, end);
  }
  const auto found = table.find(name);
  if (found == table.end()) {
    fail("Tunix's {} has no place for {}.", tunix.class_name,
         weight.hf.name.empty() ? weight.maxtext.name : weight.hf.name);
  }
  TunixTensor tensor = found->second;
  if (tunix.is_gemma && weight.layer >= 0)
    adjust_gemma_layer(tunix, *a.layer(weight.layer).grouped(), weight.role, tensor);
  tensor.name.insert(0, prefix);
  return tensor;
}

void permute_axes(const std::vector<size_t>& order, WeightLocation& location) {
  const WeightLocation before = location;
  for (size_t axis = 0; axis < order.size(); ++axis) {
    location.shape[axis] = before.shape[order[axis]];
    location.placement.axes[axis] = before.placement.axes[order[axis]];
    location.placement.origin[axis] = before.placement.origin[order[axis]];
  }
}

// Makes two axes of a flat one: the heads, and one head. A lone head may have no axis in the block.
void split_heads(size_t axis, const Shape& block, WeightLocation& location) {
  std::vector<size_t> heads;
  if (std::vector<size_t>& flat = location.placement.axes[axis]; flat.size() > 1) {
    heads = {flat.front()};
    flat.erase(flat.begin());
  }
  const int64_t count = heads.empty() ? 1 : block[heads[0]];
  location.shape[axis] /= count;
  location.stacked(axis, count).placement.axes[axis] = heads;
}

void arrange_axes(TunixAxes axes, const Shape& block, WeightLocation& location) {
  if (axes == kDNH || axes == kNDH) split_heads(0, block, location);  // [N, H, D]
  if (axes == kNHD) split_heads(1, block, location);                  // [D, N, H]
  switch (axes) {
    case kSame:
      return;
    case kReversed:
      std::ranges::reverse(location.shape);
      std::ranges::reverse(location.placement.axes);
      std::ranges::reverse(location.placement.origin);
      return;
    case kDNH:
      return permute_axes({2, 0, 1}, location);
    case kNDH:
      return permute_axes({0, 2, 1}, location);
    case kNHD:
      return permute_axes({1, 2, 0}, location);
    case kConv2d:
      return permute_axes({2, 3, 1, 0}, location);
    case kFirstTwoSwapped:
      return permute_axes({1, 0, 2}, location);
    case kBatchOfOne:
      location.stacked(0, 1);
      return;
  }
}

}  // namespace

void spell_for_tunix(const Model& model, std::vector<Weight>& weights) {
  for (Weight& weight : weights) {
    if (!weight.needs_hf_tensor()) continue;
    const TunixTensor tensor = tunix_tensor(model.architecture, weight);
    WeightLocation& location = weight.hf;
    location.name = tensor.name;
    if (weight.role.is_vocabulary()) location.shape[0] = model.form.vocab_rows;
    arrange_axes(tensor.axes, weight.block, location);
    if (tensor.slots > 0) location.stacked(0, tensor.slots, tensor.slot);
    if (weight.experts > 0) location.stacked(0, weight.experts);
  }
}

std::map<std::string, std::string> unused_tunix_tensors(const Architecture& a) {
  std::map<std::string, std::string> unused;
  for (int64_t layer = 0; layer < a.depth(); ++layer) {
    const GroupedAttention* attention = a.layers[layer].grouped();
    if (attention == nullptr || !attention->kv_shared_layer) continue;
    for (const char* tensor : {attention->k_eq_v ? "k_einsum.w" : "kv_einsum.w", "_key_norm.scale"})
      unused[fmt::format("layers.{}.attn.{}", layer, tensor)] =
          fmt::format("layers.{}.attn.{}", *attention->kv_shared_layer, tensor);
  }
  return unused;
}

}  // namespace tensorferry
