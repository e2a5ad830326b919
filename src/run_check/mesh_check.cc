#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "config/settings/scaling.h"
#include "config/settings/value.h"
#include "mesh/fit.h"
#include "run_check/planned_run.h"

namespace tensorferry {
namespace {

constexpr const char* kSizeFix = "Change the *_parallelism settings, or --devices.";

// Puts each of a run's demands to the mesh, and to a MeshFit that can then look for a better one.
class MeshCheck {
 public:
  MeshCheck(const PlannedRun& run, const AxisRules& rules, CheckResult& result)
      : run_(run),
        config_(run.config),
        rules_(rules),
        result_(result),
        first_(result.findings.size()),
        fit_(run.settings, rules.mesh_axes(), config_.devices, stated_slices()) {}

  void check() {
    if (!run_.mesh) result_.error("mesh-size", run_.no_mesh, "");
    check_heads();
    check_parameters();
    check_replication();
    check_batch();
    if (result_.findings.size() > first_) offer_nearest();
  }

 private:
  std::optional<int64_t> stated_slices() const {
    const bool is_inferred = config_.trainer != Trainer::kRl &&
                             !config_.chosen.contains("num_slices") &&
                             config_.integer("compile_topology_num_slices") < 1;
    const int64_t slices = config_.integer("num_slices");
    return is_inferred || slices < 1 ? std::nullopt : std::optional(slices);
  }

  Split split_of(const Strings& axes) const {
    return run_.mesh ? run_.mesh->split_on_all(axes) : Split{};
  }

  // `kind` is the same for demands that break for one reason, which is then reported once.
  void require_divided(const std::string& kind, const std::string& what, int64_t extent,
                       const Strings& axes, const std::string& tensor = "") {
    fit_.require_divided(extent, axes);
    const Split split = split_of(axes);
    if (extent % split.shards == 0 ||
        !reported_.insert(fmt::format("{} {} {}", kind, extent, split.shards)).second)
      return;
    Finding& finding = result_.error("mesh-indivisible", split.problem(what, extent), "");
    finding.tensor = tensor;
    finding.facts = {{"axis", kind}, {"extent", extent}, {"pieces", split.shards}};
  }

  void check_heads() {
    if (is_one_of(value_text(config_["attention_type"]), {"mla", "compressed"})) return;
    // MaxText then replicates the KV projections.
    if (config_.integer("ici_context_autoregressive_parallelism") > 1) return;
    Strings axes =
        rules_.place(rules_.logical_of("attention.key", {"embed", "kv_heads", "kv_head_dim"}))[1];
    axes.emplace_back("context_usp_ulysses");
    const bool is_ulysses = config_["context_parallel_strategy"] == "ulysses";
    for (const char* key : {"num_kv_heads", "global_num_kv_heads"}) {
      const int64_t heads = config_.integer(key);
      if (heads <= 0) continue;
      Strings cutting = axes;
      if (is_ulysses && !is_one_of("context", axes)) cutting.emplace_back("context");
      // From 0.2.7 on, Ulysses repeats heads that are too few, if that shares them out evenly.
      const bool repeats = config_.release.is_at_least(MaxTextVersion::k0_2_7) &&
                           split_of(cutting).shards % heads == 0;
      require_divided("kv_heads", fmt::format("the number of KV heads ({})", key), heads,
                      repeats ? axes : cutting);
    }
  }

  void check_parameters() {
    for (const Parameters& each : run_.parameters) {
      Strings used;
      for (size_t dim = 0; dim < each.shape.size(); ++dim) {
        if (each.axes[dim].empty()) continue;
        const std::string& logical = each.logical[dim];
        require_divided(logical == "heads" ? "q_heads" : logical,
                        fmt::format("the `{}` axis of {}", logical, each.name), each.shape[dim],
                        each.axes[dim], each.name);
        used.insert(used.end(), each.axes[dim].begin(), each.axes[dim].end());
      }
      fit_.add_elements(each.elements(), used);
    }
  }

  // The largest parameters that miss an axis, and that axis.
  std::pair<const Parameters*, std::string> worst_replicated() const {
    std::pair<const Parameters*, std::string> worst;
    for (const Parameters& each : run_.parameters) {
      for (const std::string& axis : rules_.mesh_axes()) {
        const bool is_missed =
            split_of({axis}).shards > 1 && should_split_parameters(axis) &&
            std::none_of(each.axes.begin(), each.axes.end(),
                         [&](const Strings& axes) { return is_one_of(axis, axes); });
        if (is_missed && (worst.first == nullptr || each.elements() > worst.first->elements()))
          worst = {&each, axis};
      }
    }
    return worst;
  }

  void check_replication() {
    // The RL trainer never makes this check.
    if (config_.trainer == Trainer::kRl || is_truthy(config_["using_pipeline_parallelism"]) ||
        is_truthy(config_["use_multimodal"]))
      return;
    double bytes = 0;
    for (const Parameters& each : run_.parameters) bytes += each.elements();
    bytes *= size_of_setting(config_, "weight_dtype");
    // MaxText holds elements against bytes.
    const double tolerance = config_.number("sharding_tolerance");
    fit_.limit_replicated(tolerance * bytes);
    const std::optional<MeshFit::Sizes> sizes = fit_.sizes();
    const auto [worst, axis] = worst_replicated();
    if (!sizes || worst == nullptr || fit_.replicated(*sizes) <= tolerance * bytes) return;
    const double share = fit_.replicated(*sizes) / bytes;
    Finding& finding =
        result_.error("sharding-tolerance",
                      fmt::format("parameters that are not split along every axis come to {:.3g} "
                                  "by MaxText's count, above "
                                  "sharding_tolerance={}; the largest is {}, whole along `{}`",
                                  share, tolerance, worst->name, axis),
                      fmt::format("sharding_tolerance={}", std::ceil(share * 100) / 100));
    finding.tensor = worst->name;
    finding.facts = {{"share", share}};
  }

  void check_batch() {
    const std::vector<Strings> axes = rules_.place({"activation_batch", "activation_length"});
    require_divided("length", "max_target_length", config_.integer("max_target_length"), axes[1]);
    if (config_.trainer == Trainer::kRl) return;  // Tunix forms the batches.
    const double per_device = config_.number("per_device_batch_size");
    fit_.require_batch(per_device, axes[0]);
    if (!run_.mesh) return;
    const int64_t batch = config_.integer("micro_batch_size_to_train_on");
    const Split split = split_of(axes[0]);
    if (batch > 0 && batch % split.shards == 0) return;
    const int64_t enough = std::max<int64_t>(1, ceil_div(batch, split.shards)) * split.shards;
    const double nearest = static_cast<double>(enough) / static_cast<double>(run_.mesh->devices());
    // A fraction that floating point cannot hold would be rounded down again.
    const bool is_exact = nearest * 1024 == std::floor(nearest * 1024);
    result_.error(batch > 0 ? "batch-indivisible" : "batch-zero",
                  batch > 0 ? split.problem("the batch", batch)
                            : fmt::format("per_device_batch_size={} on {} rounds to a batch of 0",
                                          per_device, count_of(run_.mesh->devices(), "device")),
                  fmt::format("per_device_batch_size={}", is_exact ? nearest : std::ceil(nearest)));
  }

  // Other sizes must not trade the mesh's faults for the loader's.
  bool is_loadable(const Overrides& sizes) const {
    Config changed{.trainer = config_.trainer,
                   .release = Release(config_.release.evidence()),
                   .values = config_.values,
                   .devices = config_.devices};
    for (const auto& [key, size] : sizes) changed.values.set(key, plain_value(size));
    if (!stated_slices()) changed.values.set("num_slices", -1);
    for (const char* key : {"custom_mesh_and_rule", "custom_mesh_and_rule_for_eval"})
      changed.values.set(key, "");
    derive_values(changed);
    return broken_constraints(changed).size() <= run_.violations.size();
  }

  // Until here, a finding's fix is the setting that would mend it alone, if there is one.
  void offer_nearest() {
    Strings spare = {"data", "fsdp", "tensor"};
    if (config_.integer("num_experts") > 1) spare.emplace_back("expert");
    const std::optional<Overrides> nearest =
        fit_.nearest(spare, [&](const Overrides& sizes) { return is_loadable(sizes); });
    for (size_t i = first_; i < result_.findings.size(); ++i) {
      Finding& finding = result_.findings[i];
      Strings options;
      if (nearest) options.push_back(format_overrides(*nearest));
      if (!finding.fix.empty())
        options.insert(finding.code.starts_with("batch") ? options.begin() : options.end(),
                       finding.fix);
      finding.fix = options.empty() ? kSizeFix : fmt::format("Use {}.", join(options, ", or "));
      if (!options.empty()) finding.facts["nearest"] = split(options[0], ' ');
    }
  }

  const PlannedRun& run_;
  const Config& config_;
  const AxisRules& rules_;
  CheckResult& result_;
  size_t first_;  // The findings before this one are not about sizes.
  MeshFit fit_;
  std::set<std::string> reported_;
};

void check_model(const PlannedRun& run, CheckResult& result) {
  const int64_t heads = run.config.integer("num_query_heads");
  const int64_t kv_heads = run.config.integer("num_kv_heads");
  for (const char* key : {"emb_dim", "num_query_heads", "num_kv_heads", "mlp_dim",
                          "num_decoder_layers", "head_dim", "vocab_size", "max_target_length"}) {
    if (run.config.integer(key) < 1)
      result.error("model-size", run.config.show(key) + " is no size", "Make it at least 1.");
  }
  if (heads > 0 && kv_heads > 0 && heads % kv_heads != 0) {
    result.error(
        "head-count",
        fmt::format("{} query heads cannot be shared out among {} KV heads", heads, kv_heads),
        fmt::format("Use base_num_kv_heads={}.",
                    nearest_divisor(run.config.integer("base_num_query_heads"),
                                    run.config.integer("base_num_kv_heads"))));
  }
  if (run.model || result.failed()) return;
  result.warning("no-blueprint",
                 "the parameters were not checked against the mesh: " + run.no_model,
                 "Check them with MaxText's train_compile.");
}

void check_unused_sizes(const PlannedRun& run, const Strings& axes, CheckResult& result) {
  std::set<std::string> used;
  for (const std::string& axis : axes)
    used.insert({parallelism_key("ici", axis), parallelism_key("dcn", axis)});
  for (const std::string& key : run.config.chosen) {
    const bool is_size =
        key.ends_with("_parallelism") && (key.starts_with("ici_") || key.starts_with("dcn_"));
    if (!is_size || used.contains(key) || !run.config[key].is_number() || run.config[key] == 1)
      continue;
    result.warning("axis-unused",
                   fmt::format("{} does nothing: mesh_axes has no such axis", run.config.show(key)),
                   fmt::format("Remove it, or move it to one of {}.", join(axes, ", ")));
  }
}

}  // namespace

CheckResult check_mesh(const PlannedRun& run) {
  CheckResult result = run.start("mesh");
  check_model(run, result);
  result.summary = "the mesh cannot be built";
  if (!run.rules) {
    result.error("mesh-rules", run.no_mesh, "Correct logical_axis_rules or mesh_axes.");
    return result;
  }
  check_unused_sizes(run, run.rules->mesh_axes(), result);
  MeshCheck(run, *run.rules, result).check();
  if (!run.mesh) return result;
  const Strings axes = run.mesh->active_axes();
  result.facts = {{"devices", run.mesh->devices()}, {"mesh", axes}};
  result.summary =
      count_of(run.mesh->devices(), "device") + (axes.empty() ? "" : ": " + join(axes, " "));
  if (!run.config.devices) result.summary += " (without --devices, an axis of -1 counts as 1)";
  return result;
}

}  // namespace tensorferry
