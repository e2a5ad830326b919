#include "model/blocks/qwen_vision.h"

#include <cmath>

#include "base/json.h"
#include "model/hf_model.h"
#include "model/number_list.h"

namespace tensorferry {
namespace {

// What starts the names of MaxText's two modules, for each vision_encoder_block.
constexpr std::pair<std::string_view, const char*> kQwenStems[] = {
    {"qwen3_5", "Qwen3_5Moe"}, {"qwen3_vl", "Qwen3VL"}, {"qwen3_omni", "Qwen3OmniMoe"}};

const char* qwen_stem(const ModelSettings& settings) {
  for (const auto& [block, stem] : kQwenStems) {
    if (settings.text("vision_encoder_block"_key) == block) return stem;
  }
  return kQwenStems[0].second;
}

std::string qwen_encoder(const char* stem) {
  return fmt::format("vision_encoder.{}VisionEncoder_0", stem);
}

std::string qwen_merger(const char* stem) {
  return fmt::format("vision_encoder.{}VisionProjector_0.merger", stem);
}

// Hugging Face has the queries, keys and values in one matrix.
void add_qwen_block(const Module& block, const VisionSpec& spec) {
  const Dim width{"", spec.hidden_size};
  const Dim inner{"", spec.mlp};
  const Dims heads = {{"", spec.heads}, {"", spec.hidden_size / spec.heads}};
  const Module attention = block.under("attn.attn", "attn");
  block.layer_norm({Role::kAttentionNorm, "ln1", "norm1"}, width);
  int64_t start = 0;
  for (const Names& part : {Names(Role::kQuery, "query", "qkv"), Names(Role::kKey, "key", "qkv"),
                            Names(Role::kValue, "value", "qkv")}) {
    attention.dense(part, {width}, heads).hf.within(0, 3 * width.size, start);
    attention.bias(part, heads).hf.within(0, 3 * width.size, start);
    start += width.size;
  }
  attention.biased_dense({Role::kOut, "out", "proj"}, heads, {width});
  block.layer_norm({Role::kMlpNorm, "ln2", "norm2"}, width);
  block.biased_dense({Role::kUp, "mlp", "mlp.linear_fc1"}, {width}, {inner});
  block.biased_dense({Role::kDown, "mlp_out", "mlp.linear_fc2"}, {inner}, {width});
}

// Joins neighbouring patches, and projects them to the language model's width.
void add_merger(const Module& merger, const VisionSpec& spec, const std::string& name,
                bool norms_joined) {
  const auto named = [&](Role role, const char* maxtext, const char* hf) {
    role.module = name;
    return Names(role, maxtext, hf);
  };
  const Dim joined{"", spec.hidden_size * spec.merge_size * spec.merge_size};
  merger.layer_norm(named(Role::kProjectorNorm, "ln_q", "norm"),
                    norms_joined ? joined : Dim{"", spec.hidden_size});
  merger.biased_dense(named(Role::kUp, "mlp_0", "linear_fc1"), {joined}, {joined});
  merger.biased_dense(named(Role::kDown, "mlp_2", "linear_fc2"), {joined},
                      {{"", spec.out_hidden_size}});
}

void add_qwen_vision(const Module& root, const VisionSpec& spec) {
  const char* stem = qwen_stem(root.settings());
  const Module encoder = root.under(qwen_encoder(stem), "visual");
  const Dim width{"", spec.hidden_size};
  const Dim patch{"", spec.patch_size};
  encoder.array({Role::kPatches, "patch_embed.proj.kernel", "patch_embed.proj.weight"},
                {{"", spec.temporal_patch_size}, patch, patch, {"", spec.channels}, width},
                {{4}, {3}, {0}, {1}, {2}});
  encoder.bias({Role::kPatches, "patch_embed.proj", "patch_embed.proj"}, {width});
  encoder.table({Role::kPositions, "pos_embed_interpolate.pos_embed", "pos_embed.weight"},
                {"", spec.position_embeddings}, width);
  for (int64_t layer = 0; layer < spec.layers; ++layer) {
    const Module block =
        encoder.under(fmt::format("blocks_{}", layer), fmt::format("blocks.{}", layer));
    add_qwen_block(block.in_tower_layer(layer), spec);
  }
  for (size_t tap = 0; tap < spec.deepstack_layers.size(); ++tap) {
    const std::string name = fmt::format("merger_{}", tap);
    add_merger(encoder.under(name, fmt::format("deepstack_merger_list.{}", tap)), spec, name, true);
  }
  add_merger(root.under(qwen_merger(stem), "visual.merger"), spec, "merger", false);
}

VisionSpec observe_qwen_vision(const VisionTower::ExtentOf& extent_of) {
  for (const auto& [block, stem] : kQwenStems) {
    const std::string encoder = qwen_encoder(stem) + ".";
    const std::string patches = encoder + "patch_embed.proj.kernel";
    const std::string last = qwen_merger(stem) + ".mlp_2.kernel";
    const int64_t width = extent_of(patches, 4);
    if (width == 0) continue;
    const int64_t merged_patches = extent_of(last, 0) / width;
    VisionSpec spec{
        .hidden_size = width,
        .heads = extent_of(encoder + "blocks_0.attn.attn.query.kernel", 1),
        .mlp = extent_of(encoder + "blocks_0.mlp.kernel", 1),
        .patch_size = extent_of(patches, 1),
        .channels = extent_of(patches, 3),
        .temporal_patch_size = extent_of(patches, 0),
        .merge_size = std::lround(std::sqrt(merged_patches)),
        .out_hidden_size = extent_of(last, 1),
        .position_embeddings = extent_of(encoder + "pos_embed_interpolate.pos_embed", 0)};
    while (extent_of(fmt::format("{}blocks_{}.ln1.scale", encoder, spec.layers), 0) > 0)
      ++spec.layers;
    return spec;
  }
  return {};
}

// MaxText takes the epsilon of the text model, where transformers has a fixed one.
void read_maxtext_qwen_vision(const ModelSettings& settings, VisionSpec& spec) {
  spec.epsilon = settings.number("normalization_layer_epsilon"_key);
  spec.deepstack_layers = number_list(settings, "deepstack_visual_indexes_for_vit"_key);
}

bool read_hf_qwen_vision(const HfConfig& config, VisionSpec& spec) {
  spec.epsilon = 1e-6;
  return read_activation(config, "hidden_act", kTanhGelu) == kTanhGelu;
}

bool read_hf_deepstack(const HfConfig& config, VisionSpec& spec) {
  spec.deepstack_layers = number_list(config, "deepstack_visual_indexes", {8, 16, 24});
  return read_hf_qwen_vision(config, spec);
}

// No shape shows which layers they are, so a tower that is only observed says nothing of them.
void write_maxtext_deepstack(const VisionSpec& spec, SettingsWriter& out) {
  if (spec.rope_theta == 0) return;
  out.set("deepstack_visual_indexes_for_vit"_key, spec.deepstack_layers);
}

void write_hf_deepstack(const VisionSpec& spec, Json& config) {
  config["deepstack_visual_indexes"] = spec.deepstack_layers;
}

VisionTower with_deepstack(VisionTower tower) {
  tower.write_maxtext = write_maxtext_deepstack;
  tower.read_hf = read_hf_deepstack;
  tower.write_hf = write_hf_deepstack;
  tower.behaviour_keys.push_back("deepstack_visual_indexes_for_vit"_key);
  return tower;
}

}  // namespace

const VisionTower& qwen_deepstack_tower() {
  static const VisionTower tower = with_deepstack(qwen_vision_tower());
  return tower;
}

const VisionTower& qwen_vision_tower() {
  static const VisionTower tower{
      .sizes = {{&VisionSpec::hidden_size, "hidden_size_for_vit"_key, "hidden_size", 1152},
                {&VisionSpec::layers, "num_hidden_layers_for_vit"_key, "depth", 27},
                {&VisionSpec::heads, "num_attention_heads_for_vit"_key, "num_heads", 16},
                {&VisionSpec::mlp, "intermediate_size_for_vit"_key, "intermediate_size", 4304},
                {&VisionSpec::patch_size, "patch_size_for_vit"_key, "patch_size", 16},
                {&VisionSpec::channels, "num_channels_for_vit"_key, "in_channels", 3},
                {&VisionSpec::temporal_patch_size, "temporal_patch_size_for_vit"_key,
                 "temporal_patch_size", 2},
                {&VisionSpec::merge_size, "spatial_merge_size_for_vit"_key, "spatial_merge_size",
                 2},
                {&VisionSpec::out_hidden_size, "out_hidden_size_for_vit"_key, "out_hidden_size",
                 3584},
                {&VisionSpec::position_embeddings, "num_position_embeddings_for_vit"_key,
                 "num_position_embeddings", 2304}},
      .default_rope_theta = 10000,
      .describe = add_qwen_vision,
      .observe = observe_qwen_vision,
      .read_maxtext = read_maxtext_qwen_vision,
      .read_hf = read_hf_qwen_vision,
      .behaviour_keys = {"mrope_section"_key}};
  return tower;
}

}  // namespace tensorferry
