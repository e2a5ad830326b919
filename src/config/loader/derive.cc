#include <algorithm>
#include <bit>
#include <cmath>

#include "config/loader/remat.h"
#include "config/loader/resolve.h"
#include "config/settings/scaling.h"
#include "config/settings/value.h"

namespace tensorferry {
namespace {

// Python's int(), of a figure that must stay a size.
int64_t whole(double value, const char* what) {
  if (!(std::abs(value) < 0x1p53)) fail("the settings make {} too large. Lower them.", what);
  return static_cast<int64_t>(value);
}

void derive_sizes(Config& config) {
  const int64_t scale = config.integer("global_parameter_scale");
  if (scale < 1 || !std::has_single_bit(static_cast<uint64_t>(scale)))
    fail("global_parameter_scale={} must be a power of two.", scale);
  const bool is_all_moe = config.integer("num_experts") > 1 &&
                          config.integer("interleave_moe_layer_step") == 1 &&
                          config.integer("first_num_dense_layers") == 0 &&
                          config.integer("inhomogeneous_layer_cycle_interval") == 1;
  if (config.trainer != Trainer::kRl && is_all_moe && config["decoder_block"] == "qwen3_moe")
    config.derive("base_mlp_dim", config["base_moe_mlp_dim"]);
  for (const std::string key : {"emb_dim", "num_query_heads", "num_kv_heads", "mlp_dim",
                                "moe_mlp_dim", "num_decoder_layers"}) {
    config.derive(key, config.integer("base_" + key) * scale_factor(scale, "base_" + key));
  }
}

void derive_folders(Config& config) {
  if (!is_truthy(config["run_name"])) return;  // MaxText then makes one up from the clock.
  const Path run =
      Path(value_text(config["base_output_directory"])) / value_text(config["run_name"]);
  if (!config.release.is_at_least(MaxTextVersion::k0_2_7) || !is_truthy(config["checkpoint_dir"]))
    config.derive("checkpoint_dir", (run / "checkpoints/").string());
  config.derive("tensorboard_dir", (run / "tensorboard/").string());
  if (config.trainer != Trainer::kRl) config.derive("metrics_dir", (run / "metrics/").string());
}

void take_custom_mesh(Config& config) {
  const auto file_of = [&](const char* key) {
    if (!is_truthy(config[key])) return SettingsSource{};
    const auto file =
        config.release.file("custom_mesh_and_rule/" + value_text(config[key]) + ".yml");
    if (!file) fail("{} has no file in MaxText's configs. Choose another.", config.show(key));
    return *file;
  };
  const SettingsSource mesh = file_of("custom_mesh_and_rule");
  for (const char* key : {"mesh_axes", "logical_axis_rules", "data_sharding"}) {
    if (!mesh.values.contains(key)) continue;
    config.values.set(key, mesh.values[key]);
    config.origins[key] = mesh.name;
  }
  const SettingsSource eval = file_of("custom_mesh_and_rule_for_eval");
  if (eval.name.empty())
    config.derive("custom_mesh_and_rule_for_eval", config["custom_mesh_and_rule"]);
  config.derive("logical_axis_rules_for_eval",
                eval.values.value("logical_axis_rules", config["logical_axis_rules"]));
  const Strings context = first_rule(config, "activation_length");
  if (!mesh.name.empty() && !context.empty()) config.derive("context_sharding", context[0]);
}

// Returns the product, in which -1 counts as 1.
double derive_axis_sizes(Config& config, const std::string& level) {
  Json sizes = Json::array();
  double product = 1;
  const bool takes_any_axis = config.release.is_at_least(MaxTextVersion::k0_2_7);
  // From 0.2.7 on, a mesh may have axes of its own, which the list as it was given sizes.
  const Json& given = config[level + "_parallelism"];
  const bool has_list =
      takes_any_axis && given.is_array() && given.size() == config["mesh_axes"].size();
  for (const Json& axis : config["mesh_axes"]) {
    const std::string key = parallelism_key(level, value_text(axis));
    if (!config.values.contains(key) && !takes_any_axis && !value_text(axis).starts_with("attn_dp"))
      fail(
          "mesh_axes names `{}`, and there is no {} to take its size from. Use MaxText's usual "
          "axes.",
          value_text(axis), key);
    const Json otherwise = has_list ? given[sizes.size()] : Json(1);
    sizes.push_back(config.values.contains(key) ? Json(config.integer(key)) : otherwise);
    product *= std::max(1.0, sizes.back().get<double>());
  }
  config.derive(level + "_parallelism", sizes);
  return product;
}

void put_stage_first(Config& config) {
  Json axes = config["mesh_axes"];
  const auto stage = std::find(axes.begin(), axes.end(), "stage");
  const auto data = std::find(axes.begin(), axes.end(), "data");
  if (stage != axes.end() && data < stage) std::iter_swap(stage, data);
  config.derive("mesh_axes", axes);

  Json rules = config["logical_axis_rules"];
  for (Json& rule : rules) {
    if (!rule.is_array() || rule[0] != "activation_embed_and_logits_batch") continue;
    rule[1] = {"stage", "data", "fsdp", "fsdp_transpose", "expert"};
    break;
  }
  if (is_one_of(value_text(config["quantization"]),
                {"fp8", "nanoo_fp8", "fp8_gpu", "te_fp8_delayedscaling"})) {
    rules.push_back(Json::array({"aqt_amax_history", Json::array({"stage"})}));
  }
  if (config["logical_axis_rules_for_eval"] == config["logical_axis_rules"])
    config.derive("logical_axis_rules_for_eval", rules);
  config.derive("logical_axis_rules", rules);

  Json sharding = config["data_sharding"];
  if (!sharding.is_array() || sharding.empty() || !sharding[0].is_array()) return;
  auto& first = sharding[0].get_ref<Json::array_t&>();
  std::stable_partition(first.begin(), first.end(), [](const Json& a) { return a == "stage"; });
  config.derive("data_sharding", sharding);
}

void derive_pipeline(Config& config) {
  if (config.integer("pipeline_parallel_layers") == -1) {
    const bool skips_dense = is_one_of(value_text(config["decoder_block"]), {"deepseek", "glm5"});
    config.derive("pipeline_parallel_layers",
                  config.integer("num_decoder_layers") -
                      (skips_dense ? config.integer("first_num_dense_layers") : 0));
  }
  const int64_t ici = config.integer("ici_pipeline_parallelism");
  const int64_t dcn = config.integer("dcn_pipeline_parallelism");
  config.derive("using_pipeline_parallelism", ici > 1 || dcn > 1);
  if (ici <= 1 && dcn <= 1) return;
  const int64_t per_stage = config.integer("num_layers_per_pipeline_stage");
  if (config.integer("num_pipeline_repeats") == -1 && ici * dcn != 0 && per_stage != 0) {
    config.derive("num_pipeline_repeats",
                  config.integer("pipeline_parallel_layers") / (ici * dcn) / per_stage);
  }
  if (config.integer("num_pipeline_microbatches") == -1) {
    const bool is_delayed = is_truthy(config["pipeline_delay_activation_forwarding"]);
    config.derive("num_pipeline_microbatches",
                  whole(static_cast<double>(ici * dcn) * (is_delayed ? 2 : 1), "the pipeline"));
  }
  put_stage_first(config);
}

void derive_mesh(Config& config) {
  const double per_slice = derive_axis_sizes(config, "ici");
  // MaxText asks the hardware. Here the slices are as many as the dcn settings make.
  double slices = derive_axis_sizes(config, "dcn");
  for (const char* key : {"compile_topology_num_slices", "num_slices"})
    slices = config.integer(key) > 0 ? config.number(key) : slices;
  if (config.integer("num_slices") == -1) config.derive("num_slices", whole(slices, "the mesh"));
  config.derive("num_target_devices",
                config.devices.value_or(whole(per_slice * slices, "the mesh")));
  if (config.integer("dcn_diloco_parallelism") == -1) {
    config.derive("dcn_diloco_parallelism",
                  whole(slices / derive_axis_sizes(config, "dcn"), "the mesh"));
    derive_axis_sizes(config, "dcn");
  }
  config.derive("num_diloco_replicas", config.integer("ici_diloco_parallelism") *
                                           config.integer("dcn_diloco_parallelism"));
}

struct Batches {
  int64_t to_load;
  int64_t global;
  int64_t micro;
};

Batches batches_of(const Config& config, const char* key, double steps) {
  const double devices = config.number("num_target_devices");
  const double per_device = config.number(key);
  const double expansion = config.number("expansion_factor_real_data");
  const double loaded = devices * std::max(1.0, per_device) * (expansion > 0 ? expansion : 1);
  const double micro = std::trunc(devices * per_device);
  return {whole((per_device < 1 ? loaded : std::trunc(loaded)) * steps, "the batch"),
          whole(micro * steps, "the batch"), whole(micro, "the batch")};
}

void derive_rampup(Config& config) {
  const double steps = config.number("gradient_accumulation_steps");
  const int64_t start = batches_of(config, "per_device_batch_size_start", steps).to_load;
  const int64_t step = batches_of(config, "per_device_batch_size_increment", steps).to_load;
  config.derive("global_batch_size_to_load_start", start);
  config.derive("global_batch_size_to_load_increment", step);
  const int64_t stages =
      step > 0 ? (config.integer("global_batch_size_to_load") - start) / step : 0;
  if (stages <= 0) return;
  const double samples = config.number("global_rampup_samples") / static_cast<double>(stages);
  double end = 0;
  for (int64_t batch = start; batch < start + stages * step; batch += step)
    end += batch > 0 ? std::ceil(samples / static_cast<double>(batch)) : 0;
  config.derive("rampup_samples_per_increment_to_load", samples);
  config.derive("rampup_end_step", whole(end, "the ramp-up"));
}

void derive_batches(Config& config) {
  if (config.number("eval_per_device_batch_size") == 0)
    config.derive("eval_per_device_batch_size", config["per_device_batch_size"]);
  const Batches train =
      batches_of(config, "per_device_batch_size", config.number("gradient_accumulation_steps"));
  config.derive("global_batch_size_to_load", train.to_load);
  config.derive("global_batch_size_to_train_on", train.global);
  config.derive("micro_batch_size_to_train_on", train.micro);
  const Batches eval = batches_of(config, "eval_per_device_batch_size", 1);
  config.derive("global_batch_size_to_load_eval", eval.to_load);
  config.derive("global_batch_size_to_eval_on", eval.global);
  config.derive("micro_batch_size_to_eval_on", eval.micro);
  config.derive("rampup_end_step", 0);
  if (is_truthy(config["enable_rampup_batch_size"])) derive_rampup(config);
}

// Settings that stand for another one's value until they are set.
void derive_fallbacks(Config& config) {
  if (config["learning_rate_schedule_steps"] == -1)
    config.derive("learning_rate_schedule_steps", config["steps"]);
  if (config["steps"] == -1) config.derive("steps", config["learning_rate_schedule_steps"]);
  for (const char* key : {"attn_logits_soft_cap", "final_logits_soft_cap"}) {
    if (config[key] == 0) config.derive(key, nullptr);
  }
  for (const std::string& key : config.values.own_keys()) {
    if (!key.starts_with("local_") || !config[key].is_null()) continue;
    if (key.starts_with("local_sa_") || contains(key, "splash"))
      config.derive(key, config[key.substr(6)]);
  }
  if (is_truthy(config["use_dpo"]) && config["dpo.max_prompt_length"].is_null())
    config.derive("dpo.max_prompt_length", config.integer("max_target_length") / 2);
  if (config["dataset_type"] == "hf" && is_truthy(config["hf_eval_files"]))
    config.derive("hf_eval_split", "train");
  if (contains(value_text(config["tokenizer_path"]), "tokenizer_llama3.tiktoken"))
    config.derive("tokenizer_type", "tiktoken");
  for (const char* key : {"context_parallel_strategy", "te_comm_gemm_overlap"})
    config.derive(key, lowercase(value_text(config[key])));
}

void derive_rl(Config& config) {
  config.derive("num_slices", config["cluster.num_trainer_slices"] == -1 ? 1 : -1);
  const int64_t steps =
      whole(config.number("dataset.num_batches") * config.number("rl.num_iterations") *
                config.number("dataset.train_fraction") * config.number("num_epoch"),
            "train_steps");
  config.values.set("train_steps", nullptr);
  for (const char* key : {"train_steps", "steps"}) config.derive(key, steps);
  if (config["learning_rate_schedule_steps"] == -1)
    config.derive("learning_rate_schedule_steps", steps);
  const bool has_micro = config.integer("dataset.train_micro_batch_size") > 0;
  config.derive("micro_batch_size_to_train_on",
                config[has_micro ? "dataset.train_micro_batch_size" : "dataset.batch_size"]);
  if (!config.release.is_at_least(MaxTextVersion::k0_2_7)) return;
  for (const char* level : {"ici", "dcn"}) derive_axis_sizes(config, level);
}

}  // namespace

Strings first_rule(const Config& config, const std::string& logical) {
  for (const Json& rule : config["logical_axis_rules"]) {
    if (!rule.is_array() || rule.size() != 2 || rule[0] != logical) continue;
    Strings axes;
    for (const Json& axis : rule[1]) axes.push_back(value_text(axis));
    return axes;
  }
  return {};
}

void derive_values(Config& config) {
  derive_sizes(config);
  derive_folders(config);
  if (!is_truthy(config["mu_dtype"])) config.derive("mu_dtype", config["weight_dtype"]);
  if (config["remat_policy"] == "custom") {
    const Saved saved = saved_tensors(config);
    config.derive("tensors_on_device", saved.on_device);
    config.derive("tensors_to_offload", saved.offloaded);
  }
  if (config.trainer == Trainer::kRl) {
    derive_rl(config);
  } else {
    take_custom_mesh(config);
    derive_fallbacks(config);
    derive_pipeline(config);
    derive_mesh(config);
    derive_batches(config);
  }
  if (config.release.is_at_least(MaxTextVersion::k0_2_7)) derive_release_values(config);
}

}  // namespace tensorferry
