#include "model/model.h"

#include <bit>
#include <cmath>

#include "base/error.h"
#include "config/settings/scaling.h"
#include "model/family.h"
#include "model/presets.h"

namespace tensorferry {
namespace {

// jax.nn's gelu is the tanh approximation.
constexpr const char* kHfTanhGelu = "gelu_pytorch_tanh";

int64_t scaled(const Settings& settings, const std::string& key) {
  return settings.positive(key) * scale_of(settings, key);
}

// MaxText also goes by the model's name, so llama3.3-70b gets neither the scaling nor the pairs.
bool uses_llama_rope(const Settings& settings) {
  return settings.text("model_name").starts_with("llama3.1") ||
         settings.text("rope_type").starts_with("llama3.1");
}

Rope read_rope(const Settings& settings) {
  Rope rope{settings.number("rope_max_timescale")};
  const std::string type = settings.text("rope_type");
  if (!is_one_of(type, {"default", "llama3.1", "yarn"})) {
    fail("rope_type={} must be default, llama3.1 or yarn.", type);
  }
  if (uses_llama_rope(settings)) {
    if (!settings.flag("rope_use_scale")) return rope;
    rope.type = "llama3";
    rope.scaling = {{"factor", 8},
                    {"low_freq_factor", 1},
                    {"high_freq_factor", 4},
                    {"original_max_position_embeddings", 8192}};
  } else if (type == "yarn") {
    const double factor = settings.number("rope_factor");
    if (factor == 1) return rope;
    const bool scales = settings.flag("rope_attention_scaling") && factor > 1;
    rope.type = "yarn";
    rope.scaling = {{"factor", factor},
                    {"attention_factor", scales ? 0.1 * std::log(factor) + 1 : 1},
                    {"truncate", settings.flag("rope_truncate") ? 1 : 0}};
    for (const char* key : {"original_max_position_embeddings", "beta_fast", "beta_slow"}) {
      rope.scaling[key] = settings.number(key);
    }
  } else if (const double factor = settings.number("rope_linear_scaling_factor"); factor != 1) {
    rope.type = "linear";
    rope.scaling = {{"factor", factor}};
  }
  return rope;
}

void write_rope(const Rope& rope, const Settings& base, Overrides& out) {
  // MaxText takes whole numbers only.
  const auto whole = [](double value) { return format_setting(std::round(value)); };
  out["rope_max_timescale"] = whole(rope.base);
  if (uses_llama_rope(base)) {
    out["rope_use_scale"] = format_setting(rope.type == "llama3");
  } else if (rope.type == "llama3") {
    out["rope_type"] = "llama3.1";
  } else if (rope.type == "yarn") {
    const auto& scaling = rope.scaling;
    out["rope_type"] = "yarn";
    out["rope_interleave"] = "false";
    out["rope_factor"] = whole(scaling.at("factor"));
    out["rope_attention_scaling"] = format_setting(scaling.at("attention_factor") != 1);
    out["rope_truncate"] = format_setting(scaling.at("truncate") != 0);
    out["max_position_embeddings"] = format_setting(
        std::ceil(scaling.at("factor") * scaling.at("original_max_position_embeddings")));
    for (const char* key : {"original_max_position_embeddings", "beta_fast", "beta_slow"}) {
      out[key] = whole(scaling.at(key));
    }
  } else {
    const double factor = rope.type == "linear" ? rope.scaling.at("factor") : 1;
    out["rope_linear_scaling_factor"] = format_setting(factor);
    if (base.text("rope_type") == "yarn") out["rope_type"] = "default";
  }
}

void note_unsupported(const Settings& settings, Architecture& architecture) {
  const Settings defaults;
  for (const char* key : {"rope_min_timescale", "use_untrainable_positional_embedding",
                          "trainable_position_size", "moba"}) {
    if (!settings.equals(key, defaults.spelling(key))) {
      architecture.unsupported.push_back(fmt::format("{}={}", key, settings.text(key)));
    }
  }
  if (settings.text("attention_type") != (architecture.latent ? "mla" : "global")) {
    architecture.unsupported.push_back("attention_type=" + settings.text("attention_type"));
  }
  const Strings activations = settings.list("mlp_activations");
  if (activations.size() != 2 || activations[1] != "linear") {
    architecture.unsupported.push_back("mlp_activations=" + settings.text("mlp_activations"));
  }
  // A norm or a gate lies across the pairs, and is not reordered with them.
  if (rotates_pairs(settings) && (architecture.qk_norm_spans_heads || architecture.gated_queries)) {
    architecture.unsupported.emplace_back("rotary pairs (rope_interleave=true)");
  }
  // MaxText splits the fused heads within each shard, so their order depends on the mesh.
  if (settings.flag("fused_qkv") && settings.integer("ici_tensor_parallelism") > 1) {
    architecture.unsupported.emplace_back("fused_qkv with tensor parallelism");
  }
}

MaxTextForm read_form(const Settings& settings) {
  const int64_t axis = settings.integer("param_scan_axis");
  if (axis != 0 && axis != 1) fail("param_scan_axis={} must be 0 or 1.", axis);
  return {.scanned = settings.flag("scan_layers"),
          .scan_axis = static_cast<size_t>(axis),
          .fused_qkv = settings.flag("fused_qkv"),
          .fused_mlp = settings.flag("fused_mlp"),
          .fused_experts = settings.flag("prefuse_moe_weights"),
          .gated_mlp = settings.list("mlp_activations").size() > 1,
          .rope_pairs = rotates_pairs(settings),
          .scales_logits =
              settings.flag("logits_via_embedding") && settings.flag("normalize_embedding_logits"),
          .vocab_rows = settings.positive("vocab_size")};
}

int64_t stage_count(const Settings& settings) {
  const auto stages = [&](const char* key) { return std::max<int64_t>(1, settings.integer(key)); };
  return stages("ici_pipeline_parallelism") * stages("dcn_pipeline_parallelism");
}

std::optional<Pipeline> read_pipeline(const Settings& settings, const Architecture& a) {
  Pipeline pipeline{stage_count(settings), settings.integer("num_pipeline_repeats"),
                    settings.positive("num_layers_per_pipeline_stage"),
                    settings.flag("scan_layers_per_stage")};
  if (pipeline.stages == 1) return std::nullopt;
  const int64_t available =
      a.layers / a.family->layers_per_block() - (a.experts ? a.experts->dense_layers : 0);
  int64_t wanted = settings.integer("pipeline_parallel_layers");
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

bool rotates_pairs(const Settings& settings) {
  return uses_llama_rope(settings) ||
         (settings.text("rope_type") == "yarn" && settings.flag("rope_interleave"));
}

int64_t scale_of(const Settings& settings, const std::string& key) {
  const auto scale = static_cast<uint64_t>(settings.positive("global_parameter_scale"));
  if (!std::has_single_bit(scale)) fail("global_parameter_scale={} must be a power of two.", scale);
  if (!key.starts_with("base_")) return 1;
  return scale_factor(static_cast<int64_t>(scale), key);
}

Model model_from_settings(const Settings& settings) {
  Model model{settings, {}, read_form(settings)};
  Architecture& a = model.architecture;
  a.family = &family_of(settings);
  a.embed = scaled(settings, "base_emb_dim");
  a.layers = scaled(settings, "base_num_decoder_layers") * a.family->layers_per_block();
  a.query_heads = scaled(settings, "base_num_query_heads");
  a.kv_heads = scaled(settings, "base_num_kv_heads");
  a.head_dim = settings.positive("head_dim");
  a.mlp = scaled(settings, "base_mlp_dim");
  a.vocab = find_preset(model.name()).real_vocabulary(model.form.vocab_rows);
  require_sane(a, "the MaxText configuration");

  a.tied = settings.flag("logits_via_embedding");
  const Strings activations = settings.list("mlp_activations");
  a.activation = activations.empty() ? "" : activations[0];
  if (a.activation == "gelu") a.activation = kHfTanhGelu;
  if (a.activation == "swish") a.activation = "silu";
  a.epsilon = settings.number("normalization_layer_epsilon");
  a.query_scalar = static_cast<double>(a.head_dim);
  // MaxText caps only tied logits.
  a.logit_cap = a.tied ? settings.number("final_logits_soft_cap") : 0;
  a.windows.assign(a.layers, 0);
  a.rope = a.window_rope = read_rope(settings);
  a.mtp_layers = std::max<int64_t>(0, settings.integer("mtp_num_layers"));
  a.family->read_maxtext(settings, a);
  require_sane(a, "the MaxText configuration");
  note_unsupported(settings, a);
  model.pipeline = read_pipeline(settings, a);
  return model;
}

Overrides settings_for(const Architecture& a, const Settings& base) {
  Overrides out = {
      {"base_emb_dim", format_setting(a.embed)},
      {"base_num_decoder_layers", format_setting(a.layers / a.family->layers_per_block())},
      {"base_num_query_heads", format_setting(a.query_heads)},
      {"base_num_kv_heads", format_setting(a.kv_heads)},
      {"head_dim", format_setting(a.head_dim)},
      {"base_mlp_dim", format_setting(a.mlp)},
      {"logits_via_embedding", format_setting(a.tied)},
      {"normalization_layer_epsilon", format_setting(a.epsilon)}};
  const Preset& preset = find_preset(base.text("model_name"));
  if (preset.real_vocabulary(base.positive("vocab_size")) != a.vocab) {
    out["vocab_size"] = format_setting(a.vocab);
  }
  if (a.tied) out["normalize_embedding_logits"] = format_setting(a.family->scales_embedding());
  if (is_one_of(a.activation, {kHfTanhGelu, "silu", "relu"})) {
    out["mlp_activations"] =
        fmt::format("[{},linear]", a.activation == kHfTanhGelu ? "gelu" : a.activation);
  }
  if (a.mtp_layers > 0) out["mtp_num_layers"] = format_setting(a.mtp_layers);
  write_rope(a.rope, base, out);
  a.family->write_maxtext(a, out);
  return out;
}

const Strings& pipeline_keys() {
  static const Strings keys = {"ici_pipeline_parallelism",      "dcn_pipeline_parallelism",
                               "num_layers_per_pipeline_stage", "num_pipeline_repeats",
                               "pipeline_parallel_layers",      "scan_layers_per_stage"};
  return keys;
}

bool has_pipeline_stages(const Settings& settings) { return stage_count(settings) > 1; }

const Strings& layout_keys() {
  static const Strings keys = {"scan_layers", "param_scan_axis", "fused_qkv", "fused_mlp",
                               "prefuse_moe_weights"};
  return keys;
}

}  // namespace tensorferry
