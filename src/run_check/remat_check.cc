#include "base/units.h"
#include "config/loader/remat.h"
#include "config/settings/value.h"
#include "run_check/planned_run.h"

namespace tensorferry {
namespace {

void check_policy(const Config& config, CheckResult& result) {
  const std::string policy = value_text(config["remat_policy"]);
  if (config["remat_policy"].is_null() && config.chosen.contains("remat_policy") &&
      !is_remat_off(config)) {
    result.warning("remat-none",
                   "remat_policy=none still rematerialises everything, as `full` does",
                   "To keep activations, use remat_policy=minimal or remat_policy=custom.");
  }
  if (!is_truthy(config["remat_policy"]) || is_one_of(policy, remat_policies())) return;
  const std::string hint = suggestion(policy, remat_policies());
  result.error(
      "unknown-policy",
      fmt::format("remat_policy={} passes MaxText's loader, and fails when the model is built",
                  policy),
      hint.empty() ? fmt::format("Use one of {}.", join(remat_policies(), ", ")) : hint.substr(1));
}

// Why the model lacks a tag, where a setting is the reason.
std::string remedy_for(const PlannedRun& run, const std::string& tag) {
  if (tag == "context") return "Only flash attention emits it: pin attention_out instead.";
  if (tag == "mlpwi" && run.tags.contains("mlpwi_0"))
    return "It needs fused_mlp=true. Pin mlpwi_0 and mlpwi_1 instead.";
  if (tag.starts_with("mlpwi_") && run.tags.contains("mlpwi")) return "Pin mlpwi instead.";
  if (tag == "mlpwi_1" && run.tags.contains("moe_mlpwi_1")) return "Pin moe_mlpwi_1 instead.";
  if (tag == "kv_proj" || tag == "qkv_proj")
    return "Pin query_proj, key_proj and value_proj instead.";
  Strings emitted;
  for (const std::string& name : selectable_tensors(run.config)) {
    if (run.tags.contains(name)) emitted.push_back(name);
  }
  return fmt::format("Remove it. This model emits {}.", join(emitted, ", "));
}

void check_rl_list(const Config& config, const std::string& tag, CheckResult& result) {
  const Strings theirs = config.release.remat_list(Trainer::kRl);
  const bool is_dropped = theirs.empty() ? tag == "kv_proj" : !is_one_of(tag, theirs);
  if (config.trainer != Trainer::kRl || !is_dropped) return;
  result.warning(
      "rl-drops-pin",
      fmt::format("{} is accepted and then dropped by the RL trainer of {}", config.show(tag),
                  theirs.empty()
                      ? "MaxText versions that write the list of remat tensors twice"
                      : "this MaxText, whose RLConfig has a shorter list of remat tensors"),
      fmt::format(
          "Add {} to the list in RLConfig (configs/types.py), or use a MaxText that has it.", tag));
}

void check_pin(const PlannedRun& run, const std::string& tag, CheckResult& result) {
  const Config& config = run.config;
  if (config["remat_policy"] != "custom") {
    result.warning(
        "pin-without-custom",
        fmt::format("{} is ignored under {}", config.show(tag), config.show("remat_policy")),
        "Add remat_policy=custom.");
  }
  const MaxTextVersion version = config.release.version();
  // A newer MaxText has tags of which the trace knows nothing.
  if (is_one_of(tag, selectable_tensors(version)) && !run.tags.contains(tag)) {
    result.warning(
        "tag-not-emitted",
        fmt::format("{} does nothing: {} never emits that tag with these settings{}",
                    config.show(tag), value_text(config["model_name"]),
                    config.release.folder().empty()
                        ? ""
                        : fmt::format(" in MaxText {}, though your version may", name_of(version))),
        remedy_for(run, tag));
  }
  check_rl_list(config, tag, result);
}

void check_pins(const PlannedRun& run, CheckResult& result) {
  const Config& config = run.config;
  const Strings selectable = selectable_tensors(config);
  for (const std::string& tag : selectable) {
    // The layers' inputs stay on the device under every policy.
    const bool is_default = config[tag] == (tag == "decoder_layer_input" ? "device" : "remat");
    if (!config.chosen.contains(tag) || is_default) continue;
    if (config[tag] != "remat") {
      check_pin(run, tag, result);
    } else {
      result.warning(
          "tag-always-kept",
          "decoder_layer_input=remat saves nothing: each layer is recomputed from its input",
          "Use decoder_layer_input=offload with remat_policy=custom.");
    }
  }
  if (config["engram"].is_string() && config["engram"] != "remat" &&
      !is_one_of("engram", selectable)) {
    result.warning("engram-never-emitted",
                   config.show("engram") +
                       " does nothing: MaxText declares the key, but no layer emits the tag",
                   "Remove it.");
  }
}

}  // namespace

CheckResult check_remat(const PlannedRun& run) {
  CheckResult result = run.start("remat");
  check_policy(run.config, result);
  check_pins(run, result);

  const Saved saved = saved_tensors(run.config);
  Strings emitted;
  for (const std::string& tag : selectable_tensors(run.config)) {
    const auto found = run.tags.find(tag);
    if (found == run.tags.end()) continue;
    emitted.push_back(tag);
    std::string place =
        is_one_of(tag, saved.on_device) || tag == "decoder_layer_input" ? "device" : "remat";
    if (is_one_of(tag, saved.offloaded)) place = "offload";
    Facts row = {{"tag", tag}, {"place", place}};
    if (found->second) row["bytes_per_device"] = whole_bytes(*found->second);
    result.tables["tags"].push_back(std::move(row));
  }
  result.facts = {{"tensors_on_device", saved.on_device},
                  {"tensors_to_offload", saved.offloaded},
                  {"emitted", emitted},
                  {"tags_from", std::string(run.layer_input_bytes ? "trace" : "settings")}};
  result.summary =
      fmt::format("{}; {} {}", run.config.show("remat_policy"), count_of(emitted.size(), "tag"),
                  run.layer_input_bytes ? "traced" : "declared, not traced");
  return result;
}

}  // namespace tensorferry
