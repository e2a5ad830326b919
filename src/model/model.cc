#include "model/model.h"

#include <bit>

#include "base/error.h"
#include "config/settings/scaling.h"
#include "model/family.h"
#include "model/maxtext_rope.h"
#include "model/presets.h"
#include "model/version_layout.h"
#include "model/vision.h"

namespace tensorferry {
namespace {

constexpr const char* kMaxTextOrigin = "the MaxText configuration";

void note_unsupported(const ModelSettings& settings, Architecture& a) {
  for (const ModelKey key : {"rope_min_timescale"_key, "use_untrainable_positional_embedding"_key,
                             "trainable_position_size"_key, "moba"_key}) {
    if (!settings.is_default(key)) a.unsupported.push_back(settings.stated(key));
  }
  const char* other_type = a.layers[0].compressed() != nullptr ? "compressed" : "global";
  if (settings.text("attention_type"_key) != (a.latent() != nullptr ? "mla" : other_type))
    a.unsupported.push_back(settings.stated("attention_type"_key));
  const Strings activations = settings.list("mlp_activations"_key);
  if (activations.size() != 2 ||
      activations[1] != (a.activation == kSitu ? "situ_linear" : "linear"))
    a.unsupported.push_back(settings.stated("mlp_activations"_key));
  // A norm or a gate lies across the pairs, and is not reordered with them.
  const GroupedAttention* attention = a.global_layer().grouped();
  if (rotates_pairs(settings) && attention != nullptr &&
      (attention->qk_norm == QkNorm::kAcrossHeads || attention->gated)) {
    a.unsupported.emplace_back("interleaved RoPE (rope_interleave=true)");
  }
  // MaxText splits the fused heads within each shard, so their order depends on the mesh.
  if (settings.flag("fused_qkv"_key) && settings.integer("ici_tensor_parallelism"_key) > 1)
    a.unsupported.emplace_back("fused_qkv with tensor parallelism");
}

MaxTextForm read_form(const ModelSettings& settings) {
  const int64_t axis = settings.integer("param_scan_axis"_key);
  if (axis != 0 && axis != 1) fail("param_scan_axis={} must be 0 or 1.", axis);
  const bool is_flat = settings.flag("moe_flat_fsdp_weights"_key);
  const bool is_prefused = settings.flag("prefuse_moe_weights"_key);
  if (is_flat && is_prefused)
    fail(
        "MaxText cannot have both moe_flat_fsdp_weights and prefuse_moe_weights. Set one to "
        "false.");
  return {.scanned = settings.flag("scan_layers"_key),
          .scan_axis = static_cast<size_t>(axis),
          .fused_qkv = settings.flag("fused_qkv"_key),
          .fused_mlp = settings.flag("fused_mlp"_key),
          .fused_experts = is_flat ? settings.flag("moe_use_fused_gmm3d"_key) : is_prefused,
          .flat_experts = is_flat,
          .gated_mlp = settings.list("mlp_activations"_key).size() > 1,
          .rope_pairs = rotates_pairs(settings),
          .scales_logits = settings.flag("logits_via_embedding"_key) &&
                           settings.flag("normalize_embedding_logits"_key),
          .vocab_rows = settings.positive("vocab_size"_key)};
}

// The layer that these settings describe before a family has its say.
LayerSpec plain_layer(const ModelSettings& settings) {
  const Heads heads{scaled_size(settings, "base_num_query_heads"_key),
                    scaled_size(settings, "base_num_kv_heads"_key),
                    settings.positive("head_dim"_key)};
  return {.attention = GroupedAttention{heads},
          .rope = read_maxtext_rope(settings),
          .query_scalar = static_cast<double>(heads.head_dim),
          .mlp = scaled_size(settings, "base_mlp_dim"_key)};
}

std::string activation_of(const ModelSettings& settings) {
  const Strings activations = settings.list("mlp_activations"_key);
  std::string name = activations.empty() ? "" : activations[0];
  if (name == "gelu") return kTanhGelu;
  if (name == "situ_gate") return kSitu;
  return name == "swish" ? "silu" : name;
}

Architecture read_architecture(const Family& family, const ModelSettings& settings) {
  Architecture a{&family, scaled_size(settings, "base_emb_dim"_key)};
  a.vocab = find_preset(settings.text("model_name"_key))
                .real_vocabulary(settings.positive("vocab_size"_key));
  const int64_t blocks = scaled_size(settings, "base_num_decoder_layers"_key);
  repeat_layer(plain_layer(settings), blocks * family.maxtext.scan.layers_per_block, kMaxTextOrigin,
               a);
  a.tied = settings.flag("logits_via_embedding"_key);
  a.activation = activation_of(settings);
  a.epsilon = settings.number("normalization_layer_epsilon"_key);
  // MaxText caps only tied logits.
  a.logit_cap = a.tied ? settings.number("final_logits_soft_cap"_key) : 0;
  a.mtp_layers = settings.count("mtp_num_layers"_key);
  if (family.vision != nullptr && settings.flag("use_multimodal"_key))
    a.vision = read_maxtext_vision(*family.vision, settings);
  if (family.maxtext.read != nullptr) family.maxtext.read(settings, a);
  require_sane(a, kMaxTextOrigin);
  note_unsupported(settings, a);
  return a;
}

int64_t stage_count(const ModelSettings& settings) {
  const auto stages = [&](ModelKey key) { return std::max<int64_t>(1, settings.integer(key)); };
  return stages("ici_pipeline_parallelism"_key) * stages("dcn_pipeline_parallelism"_key);
}

std::optional<Pipeline> read_pipeline(const ModelSettings& settings, const Architecture& a) {
  Pipeline pipeline{stage_count(settings), settings.integer("num_pipeline_repeats"_key),
                    settings.positive("num_layers_per_pipeline_stage"_key),
                    settings.flag("scan_layers_per_stage"_key)};
  if (pipeline.stages == 1) return std::nullopt;
  const int64_t available = blocks_for_pipeline(a);
  int64_t wanted = settings.integer("pipeline_parallel_layers"_key);
  if (wanted < 0) wanted = available;
  if (pipeline.repeats < 0) pipeline.repeats = wanted / pipeline.stages / pipeline.per_stage;
  if (wanted > available || pipeline.repeats < 1 ||
      wanted / pipeline.stages / pipeline.per_stage != pipeline.repeats ||
      pipeline.layers() != wanted) {
    fail(
        "{} pipeline stages of {} do not make up {} of the model's {} layers. Change "
        "ici_pipeline_parallelism, num_layers_per_pipeline_stage or pipeline_parallel_layers.",
        pipeline.stages, count_of(pipeline.per_stage, "layer"), wanted, available);
  }
  return pipeline;
}

}  // namespace

int64_t scale_of(const ModelSettings& settings, const std::string& key) {
  const auto scale = static_cast<uint64_t>(settings.positive("global_parameter_scale"_key));
  if (!std::has_single_bit(scale)) fail("global_parameter_scale={} must be a power of two.", scale);
  if (!key.starts_with("base_")) return 1;
  return scale_factor(static_cast<int64_t>(scale), key);
}

int64_t scaled_size(const ModelSettings& settings, ModelKey key) {
  return settings.positive(key) * scale_of(settings, key.name());
}

int64_t blocks_for_pipeline(const Architecture& a) {
  const ScanLayout& layout = a.family->maxtext.scan;
  const int64_t dense = layout.kind == ScanLayout::kDenseThenMoe ? a.leading_dense_layers() : 0;
  return a.depth() / layout.layers_per_block - dense;
}

Model model_from_settings(const Settings& settings) {
  Model model{settings, {}, read_form(settings)};
  model.architecture = read_architecture(family_of(settings), settings);
  if (model.architecture.family->maxtext.scan.is_on_axis_0) model.form.scan_axis = 0;
  if (model.architecture.family->maxtext.is_m3) model.form.scales_logits = false;
  model.pipeline = read_pipeline(settings, model.architecture);
  if (needs_release(model)) lay_out_for(MaxTextVersion::k0_2_7, model);
  return model;
}

Overrides settings_for(const Architecture& a, const Settings& base) {
  const Family& family = *a.family;
  SettingsWriter out;
  out.set("base_emb_dim"_key, a.embed);
  out.set("base_num_decoder_layers"_key, a.depth() / family.maxtext.scan.layers_per_block);
  if (const LayerSpec& layer = a.local_layer(); layer.linear() == nullptr) {
    out.set("base_num_query_heads"_key, layer.heads().query_heads);
    out.set("base_num_kv_heads"_key, layer.heads().kv_heads);
    if (layer.latent() == nullptr) out.set("head_dim"_key, layer.heads().head_dim);
  }
  out.set("base_mlp_dim"_key, a.mlp());
  out.set("logits_via_embedding"_key, a.tied);
  out.set("normalization_layer_epsilon"_key, a.epsilon);
  const Preset& preset = find_preset(base.text("model_name"));
  if (preset.real_vocabulary(base.positive("vocab_size")) != a.vocab)
    out.set("vocab_size"_key, a.vocab);
  if (a.tied) out.set("normalize_embedding_logits"_key, family.scales_embedding());
  if (is_one_of(a.activation, {kTanhGelu, "silu", "relu"})) {
    out.set("mlp_activations"_key,
            fmt::format("[{},linear]", a.activation == kTanhGelu ? "gelu" : a.activation));
  }
  if (a.mtp_layers > 0) out.set("mtp_num_layers"_key, a.mtp_layers);
  write_maxtext_rope(a.global_layer().rope, base, out);
  if (a.vision) write_maxtext_vision(*family.vision, *a.vision, out);
  if (family.maxtext.write != nullptr) family.maxtext.write(a, out);
  return out.values();
}

const Strings& pipeline_keys() {
  static const Strings keys = {"ici_pipeline_parallelism",      "dcn_pipeline_parallelism",
                               "num_layers_per_pipeline_stage", "num_pipeline_repeats",
                               "pipeline_parallel_layers",      "scan_layers_per_stage"};
  return keys;
}

bool has_pipeline_stages(const Settings& settings) { return stage_count(settings) > 1; }

const Strings& layout_keys() {
  static const Strings keys = {"scan_layers",        "param_scan_axis",     "fused_qkv",
                               "fused_mlp",          "prefuse_moe_weights", "moe_flat_fsdp_weights",
                               "moe_use_fused_gmm3d"};
  return keys;
}

}  // namespace tensorferry
