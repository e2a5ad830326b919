// The values that MaxText computes from 0.2.7 on.
#include <algorithm>

#include "config/loader/resolve.h"
#include "config/settings/value.h"

namespace tensorferry {
namespace {

void derive_if_null(Config& config, const std::string& key, Json value) {
  if (config[key].is_null()) config.derive(key, std::move(value));
}

void append_once(Config& config, const char* key, const char* tensor) {
  Json tensors = config[key];
  if (!tensors.is_array() || std::find(tensors.begin(), tensors.end(), tensor) != tensors.end())
    return;
  tensors.push_back(tensor);
  config.derive(key, tensors);
}

void drop_rule(Config& config, const char* key, const char* logical) {
  if (!is_list_of_pairs(config[key])) return;
  Json rules = config[key];
  std::erase_if(rules.get_ref<Json::array_t&>(),
                [&](const Json& rule) { return rule[0] == logical; });
  config.derive(key, rules);
}

void derive_for_training(Config& config) {
  const bool is_explicit = config["shard_mode"] == "explicit";
  derive_if_null(config, "dense_weight_grad_in_kernel_order", is_explicit);
  derive_if_null(config, "lm_head_weight_grad_in_kernel_order",
                 is_explicit && !is_truthy(config["logits_via_embedding"]));
  for (const std::string& key : config.values.own_keys()) {
    if (key.starts_with("eval_local_sa_"))
      derive_if_null(config, key, config[replace_all(key, "_local", "")]);
  }
  if (config["hardware"] == "cpu") config.derive("megablox", false);
  config.derive("local_context_parallel_strategy",
                lowercase(value_text(config["local_context_parallel_strategy"])));
}

}  // namespace

void derive_release_values(Config& config) {
  if (!is_truthy(config["rollout_weight_dtype"]))
    config.derive("rollout_weight_dtype", config["weight_dtype"]);
  derive_if_null(config, "prune_shared_indexers",
                 is_truthy(config["use_index_share"]) && !is_truthy(config["scan_layers"]));
  if (config.integer("sa_context_split_device_heads") > 0 ||
      is_truthy(config["sa_context_offload_fp8"]) || is_truthy(config["sa_context_device_fp8"])) {
    append_once(config, "tensors_on_device", "context_device");
    append_once(config, "tensors_to_offload", "context_offload");
  }
  if (config["dense_grad_reduce"] == "all_reduce") {
    for (const char* key : {kAxisRulesKey, "logical_axis_rules_for_eval"})
      drop_rule(config, key, "embed_grad");
  }
  if (config.trainer != Trainer::kRl) derive_for_training(config);
}

}  // namespace tensorferry
