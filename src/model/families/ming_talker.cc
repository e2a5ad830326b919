#include "model/families/all.h"
#include "model/number_list.h"

namespace tensorferry {
namespace {

constexpr int64_t kTalkerTimeFrequencies = 256;

Dim sharded_as(Dim dim, const char* logical) {
  dim.logical = logical;
  return dim;
}

// The flow model and the aggregator are both such a transformer over latents.
void add_talker_transformer(const Module& module, const Dim& width, ModelKey layers_key,
                            ModelKey ratio_key, const Dim& outputs) {
  const Dim heads = sharded_as(width, "heads");
  const Dim inner = module.size(ratio_key, "mlp").times(width.size);
  module.biased_dense("x_embedder", {module.size("ming_talker_latent_dim"_key, "mlp")}, {width});
  const int64_t layers = number_of_layers(module.settings(), layers_key);
  for (int64_t layer = 0; layer < layers; ++layer) {
    const Module block = module.under(fmt::format("blocks_{}", layer));
    block.norm("norm1", width);
    for (const char* name : {"attn.to_q", "attn.to_k", "attn.to_v"})
      block.biased_dense(name, {width}, {heads});
    block.biased_dense("attn.to_out", {heads}, {width});
    block.norm("norm2", width);
    block.biased_dense("mlp_in", {width}, {inner});
    block.biased_dense("mlp_out", {inner}, {width});
  }
  module.norm("final_norm", width);
  module.biased_dense("final_linear", {width}, {outputs});
}

// It turns latents into the magnitudes and phases of a spectrum.
void add_talker_vae(const Module& vae) {
  const Dim width = vae.size("ming_vae_hidden_size"_key, "embed");
  const Dim heads = sharded_as(width, "heads");
  const Dim keys{"kv_heads", width.size / vae.size("ming_vae_num_heads"_key).size *
                                 vae.size("ming_vae_num_kv_heads"_key).size};
  const Dim inner = vae.size("ming_vae_mlp_dim"_key, "mlp");
  vae.biased_dense("fc1", {vae.size("ming_talker_latent_dim"_key, "mlp")}, {width});
  const int64_t layers = number_of_layers(vae.settings(), "ming_vae_num_layers"_key);
  for (int64_t number = 0; number < layers; ++number) {
    const Module layer = vae.under(fmt::format("layers_{}", number));
    layer.norm("input_layernorm", width);
    layer.biased_dense("q_proj", {width}, {heads});
    layer.biased_dense("k_proj", {width}, {keys});
    layer.biased_dense("v_proj", {width}, {keys});
    layer.dense("o_proj", {heads}, {width});
    layer.norm("post_attention_layernorm", width);
    layer.dense("gate_proj", {width}, {inner});
    layer.dense("up_proj", {width}, {inner});
    layer.dense("down_proj", {inner}, {width});
  }
  vae.norm("norm", width);
  vae.biased_dense("head_out", {width},
                   {{"mlp", 4 * vae.size("ming_vae_hop_length"_key).size + 2}});
}

void describe_talker(const Module& root) {
  const Module talker = root.in_tower(Tower::kAudio).under("audio_decoder.MingTalker_0");
  const Module flow = talker.under("cfm");
  const Dim width = flow.size("ming_talker_dit_hidden_size"_key, "embed");
  flow.biased_dense("c_embedder", {root.embed("mlp")}, {width});
  flow.biased_dense("time_fc1", {{"mlp", kTalkerTimeFrequencies}}, {width});
  flow.biased_dense("time_fc2", {sharded_as(width, "mlp")}, {width});
  add_talker_transformer(flow, width, "ming_talker_dit_num_layers"_key,
                         "ming_talker_dit_mlp_ratio"_key,
                         flow.size("ming_talker_latent_dim"_key, "mlp"));
  const Module aggregator = talker.under("aggregator");
  const Dim own_width = aggregator.size("ming_talker_aggregator_hidden_size"_key, "embed");
  aggregator.table("word_embedder", {"", 1}, own_width);
  add_talker_transformer(aggregator, own_width, "ming_talker_aggregator_num_layers"_key,
                         "ming_talker_aggregator_mlp_ratio"_key, root.embed("mlp"));
  talker.biased_dense("stop_head", {root.embed()}, {{"", 2}});
  talker.biased_dense("spk_head", {talker.size("ming_talker_speaker_dim"_key)}, {root.embed()});
  add_talker_vae(talker.under("audio_vae"));
}

}  // namespace

// Qwen2 with the modules that make speech of its hidden states.
Family ming_talker_family() {
  const Family text = qwen2_family();
  return {.title = "Ming talker",
          .maxtext = {.decoder_block = text.maxtext.decoder_block,
                      .claims =
                          [](const ModelSettings& settings) {
                            return settings.text("audio_decoder_block"_key) == "ming_talker";
                          },
                      .read = text.maxtext.read,
                      .is_new_in_0_2_7 = true},
          .describe_layer = text.describe_layer,
          .describe_extras = describe_talker};
}

}  // namespace tensorferry
