#include "base/units.h"
#include "config/loader/remat.h"
#include "config/settings/value.h"
#include "run_check/planned_run.h"

namespace tensorferry {
namespace {

// The optimizer's bytes for each element that it trains.
double optimizer_size(const Config& config, const Parameters& each) {
  const double weight = size_of_setting(config, "weight_dtype");
  if (config["opt_type"] == "sgd") return 0;
  if (config["opt_type"] == "adam_pax") return 2 * weight;
  // Muon keeps one moment for the layers' matrices, and leaves the rest to Adam.
  const bool is_muons = config["opt_type"] == "muon" && !is_one_of("vocab", each.logical) &&
                        !is_one_of("norm", each.logical);
  return size_of_setting(config, "mu_dtype") + (is_muons ? 0 : weight);
}

struct Amount {
  double device = 0;
  double host = 0;

  void add(double bytes, bool is_offloaded) { (is_offloaded ? host : device) += bytes; }
};

struct Estimate {
  Amount parameters;
  Amount gradients;
  Amount optimizer;
  Amount activations;
};

void add_state(const PlannedRun& run, const Mesh& mesh, Estimate& estimate) {
  const Config& config = run.config;
  const double weight = size_of_setting(config, "weight_dtype");
  // grad_dtype only narrows float32 gradients.
  const double gradient = weight == 4 ? size_of_setting(config, "grad_dtype") : weight;
  const auto replicas = static_cast<double>(
      is_truthy(config["shard_optimizer_over_data"]) ? mesh.split_on("data").shards : 1);
  for (const Parameters& each : run.parameters) {
    auto elements = static_cast<double>(each.count);
    const std::vector<Split> splits = mesh.splits(each.logical);
    for (size_t dim = 0; dim < splits.size(); ++dim)
      elements *= static_cast<double>(ceil_div(each.shape[dim], splits[dim].shards));
    estimate.parameters.add(elements * weight, is_truthy(config["parameter_memory_host_offload"]));
    if (is_truthy(config["lora.enable_lora"]) && !each.is_lora) continue;
    estimate.gradients.device += elements * gradient;
    estimate.optimizer.add(elements * optimizer_size(config, each) / replicas,
                           is_truthy(config["optimizer_memory_host_offload"]));
  }
}

void add_activations(const PlannedRun& run, double inputs, Amount& activations) {
  const Saved saved = saved_tensors(run.config);
  const std::string input = "decoder_layer_input";
  activations.add(inputs, is_one_of(input, saved.offloaded) && run.tags.contains(input));
  for (const auto& [names, is_offloaded] :
       {std::pair(&saved.on_device, false), std::pair(&saved.offloaded, true)}) {
    const auto bytes_of = [&run, kept = names](const std::string& tag) {
      return run.tags.contains(tag) && is_one_of(tag, *kept) ? run.tags.at(tag).value_or(0) : 0;
    };
    for (const std::string& tag : *names) {
      // The experts' values carry two tags, and are kept once.
      const bool is_twin = tag.starts_with("moe_") && bytes_of(tag.substr(4)) > 0 &&
                           (tag != "moe_mlpwi_1" || !is_truthy(run.config["sparse_matmul"]));
      if (tag != input && !is_twin) activations.add(bytes_of(tag), is_offloaded);
    }
  }
}

}  // namespace

CheckResult check_memory(const PlannedRun& run) {
  CheckResult result = run.start("memory");
  if (!run.mesh || !run.model) {
    result.skipped = true;
    result.summary =
        run.mesh ? "the model cannot be built from these settings" : "the mesh cannot be built";
    return result;
  }
  Estimate estimate;
  add_state(run, *run.mesh, estimate);
  std::vector<std::pair<std::string, Amount>> parts = {{"parameter", estimate.parameters},
                                                       {"gradient", estimate.gradients},
                                                       {"optimizer", estimate.optimizer}};
  if (run.layer_input_bytes) {
    add_activations(run, *run.layer_input_bytes, estimate.activations);
    parts.emplace_back("saved_activation", estimate.activations);
  }
  Amount total;
  for (const auto& [name, amount] : parts) {
    result.facts[name + "_bytes_per_device"] = whole_bytes(amount.device);
    result.tables["estimates"].push_back({{"part", name},
                                          {"device_bytes", whole_bytes(amount.device)},
                                          {"host_bytes", whole_bytes(amount.host)}});
    total.device += amount.device;
    total.host += amount.host;
  }
  result.facts["total_bytes_per_device"] = whole_bytes(total.device);
  result.facts["host_bytes_per_device"] = whole_bytes(total.host);
  result.summary =
      fmt::format("an estimate of {} per device", format_bytes(whole_bytes(total.device)));
  if (!run.layer_input_bytes) result.summary += ", without activations: " + run.no_trace;
  return result;
}

}  // namespace tensorferry
