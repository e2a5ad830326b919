#include "model/blocks/delta_attention.h"
#include "model/blocks/latent_attention.h"
#include "model/blocks/mlp.h"
#include "model/blocks/routed_and_shared.h"
#include "model/families/all.h"
#include "model/number_list.h"

namespace tensorferry {
namespace {

void describe_ming_layer(const Module& layer, const LayerSpec& spec, int64_t /*number*/) {
  layer.norm({Role::kAttentionNorm, "pre_self_attention_layer_norm", ""});
  if (const LatentAttention* latent = spec.latent()) {
    const Module attention = layer.under("self_attention", "self_attn");
    add_latent_attention(attention, *latent);
    attention.dense("g_proj", {layer.embed("embed_attn")},
                    {{"q_heads", latent->heads, "base_num_query_heads"}});
  } else {
    add_delta_attention(layer.under("kda"), *spec.linear(),
                        {.has_low_rank_decay = false,
                         .conv_key = "gdn_conv_kernel_dim",
                         .embed_axis = "embed_attn",
                         .heads_axis = "gdn_head"});
  }
  layer.norm({Role::kMlpNorm, "post_self_attention_layer_norm", ""});
  if (!spec.experts) return add_plain_mlp(layer, spec);
  add_routed_and_shared(layer.under("moe_block", "mlp"), *spec.experts);
}

void add_whisper_block(const Module& block) {
  const Dim width = block.size("d_model_for_audio"_key, "embed_attn");
  const Dim heads = block.size("d_model_for_audio"_key, "heads");
  const Dim inner = block.size("encoder_ffn_dim_for_audio"_key, "mlp");
  block.layer_norm("attn_ln", width);
  block.dense("attn.key", {width}, {heads});
  for (const char* name : {"attn.query", "attn.value", "attn.out"})
    block.biased_dense(name, {width}, {heads});
  block.layer_norm("mlp_ln", width);
  block.biased_dense("mlp_fc1", {width}, {inner});
  block.biased_dense("mlp_fc2", {inner}, {width});
}

void describe_ming_audio_tower(const Module& root) {
  const ModelSettings settings = root.settings();
  if (!settings.flag("use_audio"_key)) return;
  const Module tower = root.in_tower(Tower::kAudio).under("audio_encoder");
  const Module encoder = tower.under("MingWhisperEncoder_0");
  const Dim width = tower.size("d_model_for_audio"_key);
  const Dim taps{"", 3};
  encoder.biased_dense("conv1", {taps, tower.size("num_mel_bins_for_audio"_key)}, {width});
  encoder.biased_dense("conv2", {taps, width}, {width});
  encoder.table("positional_embedding", tower.size("max_source_positions_for_audio"_key), width);
  const int64_t layers = number_of_layers(settings, "encoder_layers_for_audio"_key);
  for (int64_t layer = 0; layer < layers; ++layer)
    add_whisper_block(encoder.under(fmt::format("blocks_{}", layer)));
  encoder.layer_norm("ln_post", width);
  const Module projector = tower.under("MingAudioProjector_0");
  const Dim outputs = tower.size("output_dim_for_audio"_key);
  const int64_t convolutions = number_of_layers(settings, "num_conv_layers_for_audio"_key);
  for (int64_t layer = 0; layer < convolutions; ++layer)
    projector.biased_dense(fmt::format("conv_{}", layer), {taps, layer == 0 ? width : outputs},
                           {outputs});
  projector.biased_dense("linear", {{"embed_attn", outputs.size}}, {{"mlp", outputs.size}});
}

void read_maxtext_ming(const ModelSettings& settings, Architecture& a) {
  read_maxtext_latent(settings, a);
  const int64_t dense = settings.count("first_num_dense_layers"_key);
  if (settings.integer("num_experts"_key) > 1) read_routed_and_shared(settings, dense, a);
  a.cycle = settings.positive("inhomogeneous_layer_cycle_interval"_key);
  a.layers_before_cycles = std::min(a.depth(), ceil_div(dense, a.cycle) * a.cycle);
  // The layers after the last whole cycle all keep their latent attention.
  const LinearAttention linear = read_delta_attention(settings, "gdn_conv_kernel_dim"_key);
  for (int64_t layer = 0; layer < a.depth() / a.cycle * a.cycle; ++layer) {
    if ((layer + 1) % a.cycle != 0) a.layers[layer].attention = linear;
  }
}

}  // namespace

// Delta attention and gated latent attention, with Whisper's encoder for audio.
Family ming_family() {
  return {.title = "Ming",
          .maxtext = {.decoder_block = "ming",
                      .read = read_maxtext_ming,
                      .scan = {.kind = ScanLayout::kBlocksAfterPrefix, .keeps_remainder = true},
                      .is_new_in_0_2_7 = true,
                      .size_keys = latent_size_keys(),
                      .switch_keys = {"use_audio"_key},
                      .has_other_modalities = true},
          .describe_layer = describe_ming_layer,
          .describe_extras = describe_ming_audio_tower};
}

}  // namespace tensorferry
