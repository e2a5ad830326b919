#include "base/error.h"
#include "model/families/all.h"

namespace tensorferry {
namespace {

void describe_audio_tower(const Module& root) {
  if (!root.settings().flag("use_audio"_key)) return;
  const Module tower = root.in_tower(Tower::kAudio).under("audio_encoder");
  const Module encoder = tower.under("Qwen3OmniAudioEncoder_0");
  const Dim width = encoder.size("d_model_for_audio"_key);
  const Dim channels = encoder.size("downsample_hidden_size_for_audio"_key);
  const Dim heads = encoder.size("encoder_attention_heads_for_audio"_key);
  const Dim inner = encoder.size("encoder_ffn_dim_for_audio"_key);
  const int64_t layers = encoder.size("encoder_layers_for_audio"_key).size;
  if (layers > kMaxLayers)
    fail("encoder_layers_for_audio={} is more layers than a model has. Correct it.", layers);
  int64_t bins = encoder.size("num_mel_bins_for_audio"_key).size;
  for (int layer = 1; layer <= 3; ++layer, bins = ceil_div(bins, 2)) {
    encoder.biased_dense(fmt::format("conv2d{}", layer),
                         {{"", 3}, {"", 3}, layer == 1 ? Dim{"", 1} : channels}, {channels});
  }
  encoder.dense("conv_out", {{"", channels.size * bins}}, {width});
  for (int64_t layer = 0; layer < layers; ++layer) {
    const Module block = encoder.under(fmt::format("layers_{}", layer)).in_tower_layer(layer);
    block.layer_norm("input_layer_norm", width);
    block.biased_attention("self_attention_audio", width, {heads, {"", width.size / heads.size}});
    block.layer_norm("post_attention_layer_norm", width);
    block.biased_dense("AudioMLP.wi", {width}, {inner});
    block.biased_dense("AudioMLP.wo", {inner}, {width});
  }
  encoder.layer_norm("layernorm_post", width);
  const Module projector = tower.under("Qwen3OmniAudioProjector_0");
  projector.biased_dense("proj1", {width}, {width});
  projector.biased_dense("proj2", {width}, {projector.size("output_dim_for_audio"_key)});
}

}  // namespace

// Qwen3-VL MoE with an audio tower too.
Family qwen3_omni_family() {
  Family family = qwen3_vl_moe_family();
  family.title = "Qwen3-Omni";
  family.hf = {};
  family.maxtext.claims = [](const ModelSettings& settings) {
    return settings.text("vision_encoder_block"_key) == "qwen3_omni";
  };
  family.describe_extras = describe_audio_tower;
  return family;
}

}  // namespace tensorferry
