#include "base/error.h"
#include "model/families/blueprints.h"
#include "model/families/families.h"

namespace tensorferry {
namespace {

int64_t layer_count(const WeightList& weights, const char* setting) {
  const int64_t count = weights.model().settings.positive(setting);
  if (count > kMaxLayers)
    fail("{}={} is more layers than a model has. Correct it.", setting, count);
  return count;
}

// Joins neighbouring patches, and projects them to the language model's width.
void add_merger(const Modules& merger, bool norms_joined) {
  const Dim width = merger.size("hidden_size_for_vit");
  const int64_t side = merger.size("spatial_merge_size_for_vit").size;
  const Dim joined{"", width.size * side * side};
  merger.layer_norm("ln_q", norms_joined ? joined : width);
  merger.biased("mlp_0", {joined}, {joined});
  merger.biased("mlp_2", {joined}, {merger.size("out_hidden_size_for_vit")});
}

void add_audio(WeightList& weights) {
  const Modules encoder = Modules(weights).under("audio_encoder.Qwen3OmniAudioEncoder_0");
  const Dim width = encoder.size("d_model_for_audio");
  const Dim channels = encoder.size("downsample_hidden_size_for_audio");
  const Dim heads = encoder.size("encoder_attention_heads_for_audio");
  const Dim inner = encoder.size("encoder_ffn_dim_for_audio");
  int64_t bins = encoder.size("num_mel_bins_for_audio").size;
  for (int layer = 1; layer <= 3; ++layer, bins = ceil_div(bins, 2)) {
    encoder.biased(fmt::format("conv2d{}", layer),
                   {{"", 3}, {"", 3}, layer == 1 ? Dim{"", 1} : channels}, {channels});
  }
  encoder.dense("conv_out", {{"", channels.size * bins}}, {width});
  for (int64_t layer = 0; layer < layer_count(weights, "encoder_layers_for_audio"); ++layer) {
    const Modules block = encoder.under(fmt::format("layers_{}", layer));
    block.layer_norm("input_layer_norm", width);
    block.biased_attention("self_attention_audio", width, {heads, {"", width.size / heads.size}});
    block.layer_norm("post_attention_layer_norm", width);
    block.biased("AudioMLP.wi", {width}, {inner});
    block.biased("AudioMLP.wo", {inner}, {width});
  }
  encoder.layer_norm("layernorm_post", width);
  const Modules projector = Modules(weights).under("audio_encoder.Qwen3OmniAudioProjector_0");
  projector.biased("proj1", {width}, {width});
  projector.biased("proj2", {width}, {projector.size("output_dim_for_audio")});
}

// A Qwen3 or a Qwen3-MoE, with towers beside it.
class QwenWithTowers : public BlueprintFamily {
 public:
  QwenWithTowers(std::string title, const Family& text, std::string encoder_block, std::string stem)
      : BlueprintFamily(std::move(title), text.names().decoder_block),
        text_(text),
        encoder_block_(std::move(encoder_block)),
        stem_(std::move(stem)) {}

  bool claims(const Settings& settings) const override {
    return settings.text("vision_encoder_block") == encoder_block_;
  }
  bool scans(const Settings& settings) const override {
    return settings.list("deepstack_visual_indexes_for_vit").empty();
  }
  bool has_vision() const override { return true; }

  void describe_ends(WeightList& weights) const override {
    Family::describe_ends(weights);
    if (weights.model().settings.flag("use_audio")) add_audio(weights);
  }
  void describe_layer(WeightList& weights, int64_t layer) const override {
    text_.describe_layer(weights, layer);
  }
  void describe_vision(WeightList& weights) const override { add_qwen_vision(weights, stem_); }
  void read_maxtext(const Settings& settings, Architecture& a) const override {
    text_.read_maxtext(settings, a);
  }

 private:
  const Family& text_;
  std::string encoder_block_;
  std::string stem_;
};

}  // namespace

void add_qwen_vision(WeightList& weights, const std::string& stem) {
  const Modules encoder =
      Modules(weights).under(fmt::format("vision_encoder.{}VisionEncoder_0", stem));
  const Dim width = encoder.size("hidden_size_for_vit");
  const Dim heads = encoder.size("num_attention_heads_for_vit");
  const Dim inner = encoder.size("intermediate_size_for_vit");
  const Dim patch = encoder.size("patch_size_for_vit");
  encoder.biased("patch_embed.proj",
                 {encoder.size("temporal_patch_size_for_vit"), patch, patch,
                  encoder.size("num_channels_for_vit")},
                 {width});
  encoder.array("pos_embed_interpolate.pos_embed",
                {encoder.size("num_position_embeddings_for_vit"), width});
  for (int64_t layer = 0; layer < layer_count(weights, "num_hidden_layers_for_vit"); ++layer) {
    const Modules block = encoder.under(fmt::format("blocks_{}", layer));
    block.layer_norm("ln1", width);
    block.biased_attention("attn.attn", width, {heads, {"", width.size / heads.size}});
    block.layer_norm("ln2", width);
    block.biased("mlp", {width}, {inner});
    block.biased("mlp_out", {inner}, {width});
  }
  const size_t taps = weights.model().settings.list("deepstack_visual_indexes_for_vit").size();
  for (size_t tap = 0; tap < taps; ++tap)
    add_merger(encoder.under(fmt::format("merger_{}", tap)), true);
  add_merger(Modules(weights).under(fmt::format("vision_encoder.{}VisionProjector_0.merger", stem)),
             false);
}

const Family& qwen3_vl() {
  static const QwenWithTowers family("Qwen3-VL", qwen3(), "qwen3_vl", "Qwen3VL");
  return family;
}

const Family& qwen3_vl_moe() {
  static const QwenWithTowers family("Qwen3-VL MoE", qwen3_moe(), "qwen3_vl", "Qwen3VL");
  return family;
}

const Family& qwen3_omni() {
  static const QwenWithTowers family("Qwen3-Omni", qwen3_moe(), "qwen3_omni", "Qwen3OmniMoe");
  return family;
}

}  // namespace tensorferry
