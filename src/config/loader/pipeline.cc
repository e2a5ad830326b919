#include <algorithm>
#include <numeric>

#include "config/loader/constraints.h"
#include "config/settings/value.h"

namespace tensorferry {
namespace {

std::optional<Violation> layers_violation(const Config& config, int64_t stages) {
  const int64_t layers = config.integer("pipeline_parallel_layers");
  const int64_t per_stage = config.integer("num_layers_per_pipeline_stage");
  const int64_t repeats = config.integer("num_pipeline_repeats");
  if (config.number("num_pipeline_repeats") * static_cast<double>(per_stage) *
              static_cast<double>(stages) ==
          static_cast<double>(layers) &&
      per_stage != 0) {
    return std::nullopt;
  }
  std::string fix = "Set pipeline_parallel_layers to a number of the model's layers.";
  if (layers > 0 && layers % stages == 0) {
    const int64_t each = nearest_divisor(layers / stages, per_stage);
    fix = fmt::format("Use num_layers_per_pipeline_stage={} num_pipeline_repeats={}.", each,
                      layers / stages / each);
  } else if (layers > 0) {
    // The stages must still divide the devices.
    const int64_t usable = config.devices ? std::gcd(layers, *config.devices) : layers;
    const bool is_dcn = config.integer("dcn_pipeline_parallelism") > 1;
    fix = fmt::format("Use {}_pipeline_parallelism={}", is_dcn ? "dcn" : "ici",
                      nearest_divisor(usable, stages));
    if (const int64_t round = stages * std::max<int64_t>(1, per_stage); layers > round)
      fix += fmt::format(", or pipeline_parallel_layers={}", layers / round * round);
    fix += ".";
  }
  return Violation{
      "mesh", "pipeline-layers",
      fmt::format("{} stages x num_pipeline_repeats={} x num_layers_per_pipeline_stage={} is not "
                  "pipeline_parallel_layers={}",
                  stages, repeats, per_stage, layers),
      fix};
}

std::optional<Violation> microbatches_violation(const Config& config, int64_t stages) {
  const int64_t count = config.integer("num_pipeline_microbatches");
  const int64_t batch = config.integer("micro_batch_size_to_train_on");
  const int64_t least =
      stages * (is_truthy(config["pipeline_delay_activation_forwarding"]) ? 2 : 1);
  std::string problem;
  if (count < least) {
    problem = fmt::format("{} stages need num_pipeline_microbatches of at least {}, not {}", stages,
                          least, count);
  } else if (count % stages != 0) {
    problem = fmt::format("{} stages do not divide num_pipeline_microbatches={}", stages, count);
  } else if (batch > 0 && batch % count != 0) {
    problem =
        fmt::format("num_pipeline_microbatches={} does not divide micro_batch_size_to_train_on={}",
                    count, batch);
  } else {
    return std::nullopt;
  }
  const int64_t nearest = batch > 0 && batch % stages == 0
                              ? stages * nearest_divisor(batch / stages, count / stages)
                              : 0;
  if (nearest >= least) {
    return Violation{"mesh", "pipeline-microbatches", problem,
                     fmt::format("Use num_pipeline_microbatches={}.", nearest)};
  }
  const int64_t devices = config.integer("num_target_devices");
  return Violation{"mesh", "pipeline-microbatches", problem,
                   fmt::format("Use num_pipeline_microbatches={} per_device_batch_size={}.", least,
                               least / std::gcd(least, devices))};
}

}  // namespace

std::vector<Violation> pipeline_violations(const Config& config) {
  if (config.trainer == Trainer::kRl || !is_truthy(config["using_pipeline_parallelism"])) return {};
  const int64_t stages =
      config.integer("ici_pipeline_parallelism") * config.integer("dcn_pipeline_parallelism");
  if (stages < 1 || stages > (int64_t{1} << 31)) {
    return {{"mesh", "pipeline-layers", fmt::format("the pipeline has {} stages", stages),
             "Give ici_pipeline_parallelism and dcn_pipeline_parallelism their real sizes."}};
  }
  std::vector<Violation> violations;
  for (const auto& violation :
       {layers_violation(config, stages), microbatches_violation(config, stages)}) {
    if (violation) violations.push_back(*violation);
  }
  return violations;
}

}  // namespace tensorferry
