// The trace names values as e591f30 does. These are the remat tags that 0.2.7 has added.
#include "config/settings/value.h"
#include "run_check/planned_run.h"

namespace tensorferry {
namespace {

// Adds a value that is `width(layer)` wide in each layer. It is taken to be split over as many
// devices as the layers' inputs are.
template <typename Width>
void add_sized_tag(PlannedRun& run, const std::string& tag, Width width) {
  std::optional<double>& bytes = run.tags[tag];
  if (!run.layer_input_bytes || !run.model) return;
  const Architecture& a = run.model->architecture;
  double widths = 0;
  for (const LayerSpec& layer : a.layers) widths += static_cast<double>(width(layer));
  const auto inputs = static_cast<double>(a.embed * std::ssize(a.layers));
  bytes = bytes.value_or(0) + *run.layer_input_bytes * widths / inputs;
}

void add_expert_tags(PlannedRun& run) {
  const Config& config = run.config;
  if (is_truthy(config["te_moe_block"])) {
    run.tags["te_moe_dispatch_remat_location"];
    return;
  }
  const int64_t embed = config.integer("emb_dim");
  add_sized_tag(run, "moe_routed_output",
                [&](const LayerSpec& layer) { return layer.experts ? embed : 0; });
  if (!is_truthy(config["sparse_matmul"])) return;
  // The sorted input is as large as the experts' output. The indices beside it are left out.
  run.tags["moe_x_sorted"] = run.tags["moe_mlpwo"];
  // MaxText names these small ones only when they are kept.
  for (const char* tag :
       {"moe_routing_maps", "moe_packed_routing_maps", "moe_tc_routing_checkpoint"}) {
    if (config[tag] != "remat") run.tags[tag];
  }
}

void add_linear_attention_tags(PlannedRun& run) {
  const int64_t embed = run.config.integer("emb_dim");
  add_sized_tag(run, "qkv_proj", [](const LayerSpec& layer) {
    return layer.linear() != nullptr ? 2 * (layer.linear()->keys() + layer.linear()->values()) : 0;
  });
  add_sized_tag(run, "out_proj",
                [&](const LayerSpec& layer) { return layer.linear() != nullptr ? embed : 0; });
  run.tags["decoder_layer_input"] = run.layer_input_bytes;
  // Each of these stands for several values inside the recurrence, which the trace does not size.
  for (const char* tag : {"gdn", "gdn_states"}) run.tags[tag];
  if (run.mesh && run.mesh->split_on_all({"context", "context_usp_ulysses"}).shards > 1)
    run.tags["gdn_cp_state"];
}

void add_ulysses_tag(PlannedRun& run) {
  std::optional<double>& bytes = run.tags["ulysses_qkv"];
  if (!run.layer_input_bytes) return;
  bytes = 0;
  for (const char* tag : {"query_proj", "key_proj", "value_proj"})
    *bytes += run.tags[tag].value_or(0);
}

}  // namespace

void add_release_tags(PlannedRun& run) {
  const Config& config = run.config;
  if (config.integer("num_experts") > 1) add_expert_tags(run);
  if (is_one_of(value_text(config["decoder_block"]), {"qwen3_next", "qwen3_5"}))
    add_linear_attention_tags(run);
  if (is_one_of(value_text(config["context_parallel_strategy"]), {"ulysses", "usp"}))
    add_ulysses_tag(run);
}

}  // namespace tensorferry
