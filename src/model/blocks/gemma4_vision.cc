#include "model/blocks/gemma4_vision.h"

#include <cmath>

#include "base/json.h"
#include "model/hf_model.h"

namespace tensorferry {
namespace {

constexpr const char* kGemma4Encoder = "vision_encoder.Gemma4VisionEncoderLayer_0";
constexpr int64_t kColourChannels = 3;
// MaxText takes images of one size, which its presets pool to this many rows and columns of tokens.
constexpr int64_t kTokenRows = 14;
constexpr int64_t kTokenColumns = 20;

void add_gemma4_block(const Module& block, const VisionSpec& spec) {
  const Dim width{"", spec.hidden_size};
  const Dim inner{"", spec.mlp};
  const Dims heads = {{"", spec.heads}, {"", spec.hidden_size / spec.heads}};
  const Module attention = block.under("attention", "self_attn");
  const Module mlp = block.under("mlp", "mlp");
  block.norm({Role::kAttentionNorm, "pre_attention_norm", "input_layernorm"}, width);
  attention.dense({Role::kQuery, "query", "q_proj.linear"}, {width}, heads);
  attention.dense({Role::kKey, "key", "k_proj.linear"}, {width}, heads);
  attention.dense({Role::kValue, "value", "v_proj.linear"}, {width}, heads);
  attention.norm({Role::kQueryNorm, "query_norm", "q_norm"}, heads[1]);
  attention.norm({Role::kKeyNorm, "key_norm", "k_norm"}, heads[1]);
  attention.dense({Role::kOut, "out", "o_proj.linear"}, heads, {width});
  block.norm({Role::kPostAttentionNorm, "post_attention_norm", "post_attention_layernorm"}, width);
  block.norm({Role::kMlpNorm, "pre_ffw_norm", "pre_feedforward_layernorm"}, width);
  mlp.dense({Role::kGate, "wi_0", "gate_proj.linear"}, {width}, {inner});
  mlp.dense({Role::kUp, "wi_1", "up_proj.linear"}, {width}, {inner});
  mlp.dense({Role::kDown, "wo", "down_proj.linear"}, {inner}, {width});
  block.norm({Role::kPostMlpNorm, "post_ffw_norm", "post_feedforward_layernorm"}, width);
}

void add_gemma4_vision(const Module& root, const VisionSpec& spec) {
  const Module tower = root.under(kGemma4Encoder, "vision_tower");
  const Module entry = tower.under("vision_entry", "patch_embedder");
  const Dim width{"", spec.hidden_size};
  entry.dense({Role::kPatches, "input_projection", "input_proj"},
              {{"", kColourChannels * spec.patch_size * spec.patch_size}}, {width});
  entry.array({Role::kPositions, "pos_emb_param", "position_embedding_table"},
              {{"", spec.position_embeddings}, {"", 2}, width}, {{1}, {0}, {2}});
  for (int64_t layer = 0; layer < spec.layers; ++layer) {
    const Module block =
        tower.under(fmt::format("layer_{}", layer), fmt::format("encoder.layers.{}", layer));
    add_gemma4_block(block.in_tower_layer(layer), spec);
  }
  tower.vector({Role::kStdBias, "std_bias", "std_bias"}, {width});
  tower.vector({Role::kStdScale, "std_scale", "std_scale"}, {width});
  root.dense({Role::kProjector, "vision_encoder.Gemma4VisionProjector_0.projection",
              "embed_vision.embedding_projection"},
             {width}, {{"", root.architecture().embed}});
}

VisionSpec observe_gemma4_vision(const VisionTower::ExtentOf& extent_of) {
  const auto extent = [&](const std::string& name, size_t axis) {
    return extent_of(fmt::format("{}.{}", kGemma4Encoder, name), axis);
  };
  const int64_t pixels = extent("vision_entry.input_projection.kernel", 0) / kColourChannels;
  VisionSpec spec{.hidden_size = extent("vision_entry.input_projection.kernel", 1),
                  .heads = extent("layer_0.attention.query.kernel", 1),
                  .mlp = extent("layer_0.mlp.wo.kernel", 0),
                  .patch_size = std::lround(std::sqrt(pixels)),
                  .position_embeddings = extent("vision_entry.pos_emb_param", 0)};
  while (extent(fmt::format("layer_{}.pre_attention_norm.scale", spec.layers), 0) > 0)
    ++spec.layers;
  return spec;
}

// MaxText has no setting for the pooling. It pools an image's patches to vision_output_length.
void read_maxtext_gemma4_vision(const ModelSettings& settings, VisionSpec& spec) {
  spec.epsilon = settings.number("normalization_layer_epsilon"_key);
  const ModelKey key = "image_size_for_vit"_key;
  const std::string text = settings.text(key);
  const Strings sides = text.starts_with('[') ? settings.list(key) : Strings{text, text};
  int64_t patches = 1;
  for (const std::string& side : sides) {
    if (sides.size() != 2 || !is_digits(side) || side.size() > 9)
      fail("{} must be a size, or a height and a width.", settings.stated(key));
    patches *= std::stoll(side) / spec.patch_size;
  }
  const int64_t per_token = patches / settings.positive("vision_output_length"_key);
  spec.merge_size = std::max<int64_t>(1, static_cast<int64_t>(std::sqrt(per_token)));
}

void write_pooling(const VisionSpec& spec, SettingsWriter& out) {
  out.set("conv_stride_for_vit"_key, spec.patch_size);
  const int64_t pixels = spec.merge_size * spec.patch_size;
  if (pixels == 0) return;
  out.set("image_size_for_vit"_key,
          fmt::format("[{},{}]", kTokenRows * pixels, kTokenColumns * pixels));
  out.set("vision_output_length"_key, kTokenRows * kTokenColumns);
}

// MaxText always standardises the output, clips nothing, and has as many KV heads as query heads.
bool read_hf_gemma4_vision(const HfConfig& vision, VisionSpec& spec) {
  spec.merge_size = vision.positive("pooling_kernel_size", 3);
  spec.epsilon = vision.number("rms_norm_eps", 1e-6);
  return read_activation(vision, "hidden_activation", kTanhGelu) == kTanhGelu &&
         vision.flag("standardize") && !vision.flag("use_clipped_linears") &&
         vision.positive("num_key_value_heads", 12) == spec.heads &&
         vision.positive("head_dim", 64) == spec.hidden_size / spec.heads;
}

void write_hf_gemma4_vision(const VisionSpec& spec, Json& vision) {
  vision.update({{"model_type", "gemma4_vision"},
                 {"pooling_kernel_size", spec.merge_size},
                 {"rms_norm_eps", spec.epsilon},
                 {"standardize", true},
                 {"use_clipped_linears", false},
                 {"num_key_value_heads", spec.heads},
                 {"head_dim", spec.hidden_size / spec.heads}});
}

}  // namespace

const VisionTower& gemma4_vision_tower() {
  static const VisionTower tower{
      .sizes = {{&VisionSpec::hidden_size, "hidden_size_for_vit"_key, "hidden_size", 768},
                {&VisionSpec::layers, "num_hidden_layers_for_vit"_key, "num_hidden_layers", 16},
                {&VisionSpec::heads, "num_attention_heads_for_vit"_key, "num_attention_heads", 12},
                {&VisionSpec::mlp, "intermediate_size_for_vit"_key, "intermediate_size", 3072},
                {&VisionSpec::patch_size, "patch_size_for_vit"_key, "patch_size", 16},
                {&VisionSpec::position_embeddings, "num_position_embeddings_for_vit"_key,
                 "position_embedding_size", 10240}},
      .default_rope_theta = 100,
      .describe = add_gemma4_vision,
      .observe = observe_gemma4_vision,
      .read_maxtext = read_maxtext_gemma4_vision,
      .write_maxtext = write_pooling,
      .read_hf = read_hf_gemma4_vision,
      .write_hf = write_hf_gemma4_vision,
      .behaviour_keys = {"image_size_for_vit"_key, "vision_output_length"_key}};
  return tower;
}

}  // namespace tensorferry
