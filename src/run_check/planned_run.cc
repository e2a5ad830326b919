#include "run_check/planned_run.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "config/settings/value.h"
#include "forward/model/transformer.h"
#include "model/blocks/fp8_scales.h"
#include "model/family.h"
#include "run_check/mxfp8_warnings.h"
#include "weight_tree/weight_tree.h"

namespace tensorferry {
namespace {

const Overrides& no_pipeline() {
  static const Overrides sizes = {{"ici_pipeline_parallelism", "1"},
                                  {"dcn_pipeline_parallelism", "1"}};
  return sizes;
}

void build_mesh(PlannedRun& run) {
  try {
    run.rules.emplace(run.settings, Settings().with({{"logical_axis_rules", ""}}),
                      run.config.release.version());
    run.mesh.emplace(run.settings, *run.rules, run.config.devices);
  } catch (const MeshError& error) {
    run.no_mesh = error.what();
  } catch (const InputError& error) {
    run.no_mesh = error.what();
  }
}

std::vector<Parameters> parameters_of(const std::vector<Weight>& weights,
                                      const std::optional<AxisRules>& rules) {
  std::vector<Parameters> all;
  std::set<std::string_view> seen;
  for (const Weight& weight : weights) {
    const WeightLocation& location = weight.maxtext;
    if (location.name.empty() || !seen.insert(location.name).second) continue;
    Parameters one{.name = location.name,
                   .shape = location.shape,
                   .is_lora = contains(location.name, "_lora_")};
    for (const Dim& dim : weight.dims) one.logical.push_back(dim.logical);
    one.logical.resize(one.shape.size());
    if (rules) one.logical = rules->logical_of(one.name, one.logical);
    const auto alike = std::find_if(all.begin(), all.end(), [&](const Parameters& other) {
      return other.shape == one.shape && other.logical == one.logical &&
             other.is_lora == one.is_lora;
    });
    ++(alike == all.end() ? all.emplace_back(std::move(one)) : *alike).count;
  }
  return all;
}

// A stage holds its share of the layers for the batch of all stages, so it needs as much as a mesh
// without the stages would.
Mesh mesh_to_trace(const PlannedRun& run, const Mesh& mesh) {
  const int64_t stages = mesh.split_on("stage").shards;
  if (stages == 1) return mesh;
  return {run.settings.with(no_pipeline()).with({{"num_slices", "-1"}}), mesh.rules(),
          mesh.devices() / stages};
}

int64_t batch_to_trace(const Config& config, int64_t devices) {
  const auto count = static_cast<double>(devices);
  if (config.trainer != Trainer::kRl)
    return whole_bytes(config.number("per_device_batch_size") * count);
  const double sequences =
      config.number("micro_batch_size_to_train_on") * config.number("rl.num_generations");
  return whole_bytes(std::ceil(sequences / count) * count);
}

void trace(PlannedRun& run, const Mesh& mesh, const Model& model,
           const std::vector<Weight>& weights) {
  WeightTree tree;
  tree.side = Side::kMaxText;
  for (const Weight& weight : weights) {
    const WeightLocation& location = weight.maxtext;
    if (!tree.tensors.contains(location.name))
      tree.tensors[location.name] = {{location.name, DType::kFloat32, location.shape}, {}};
  }
  const HollowBackend::Run sizes{
      .batch = batch_to_trace(run.config, mesh.devices()),
      .length = run.settings.positive("max_target_length"),
      .activation_size = whole_bytes(size_of_setting(run.config, "dtype"))};
  TaggingBackend backend(mesh, sizes, run.settings, model.architecture);
  const std::unique_ptr<Conventions> conventions = conventions_of(tree, model);
  Transformer transformer(model.architecture, *conventions, backend);
  Activations state = transformer.embed();
  const int64_t layers_per_block = model.architecture.family->maxtext.scan.layers_per_block;
  int64_t layer = -1;
  for (const Stage& stage : transformer.stages()) {
    // Gemma 2's pair of layers is one to MaxText, with one saved input.
    if (stage.layer > layer && stage.layer % layers_per_block == 0)
      backend.enter_layer(state.stream);
    layer = std::max(layer, stage.layer);
    transformer.run(stage, state);
    transformer.finish(stage, state);
  }
  run.tags = {backend.tags().begin(), backend.tags().end()};
  run.layer_input_bytes = backend.input_bytes();
  // The trace does not follow the indexer.
  if (run.settings.flag("use_indexer")) run.tags["indexer_cutoff_threshold"];
}

void build_model(PlannedRun& run) {
  const bool has_pipeline =
      run.config.trainer != Trainer::kRl && pipeline_violations(run.config).empty();
  std::vector<Weight> weights;
  try {
    const Model model =
        model_from_settings(has_pipeline ? run.settings : run.settings.with(no_pipeline()));
    weights = weights_with_fp8_scales(model);
    std::erase_if(weights, [](const Weight& weight) { return weight.maxtext.name.empty(); });
    run.model = model;
  } catch (const InputError& error) {
    run.no_model = error.what();
    run.no_trace = "the model cannot be built from these settings";
    return;
  }
  run.parameters = parameters_of(weights, run.rules);
  for (Parameters& each : run.parameters) {
    if (run.rules) each.axes = run.rules->place(each.logical);
  }
  run.no_trace = run.mesh ? "the trace is unsupported for this family" : "the mesh cannot be built";
  if (!run.model->architecture.family->converts()) return;
  try {
    const Model flat =
        run.model->pipeline ? model_from_settings(run.settings.with(no_pipeline())) : *run.model;
    if (run.model->pipeline) weights = weights_of(flat);
    if (run.mesh) trace(run, mesh_to_trace(run, *run.mesh), flat, weights);
  } catch (const ShapeError& shape_error) {
    run.no_trace = shape_error.is_of_mesh ? "the model does not fit the mesh"
                                          : std::string("the trace stops: ") + shape_error.what();
  } catch (const InputError& error) {
    run.no_trace = error.what();
  } catch (const MeshError& error) {
    run.no_trace = error.what();
  }
}

// The pre-trainer of 0.2.7 keeps only LoRA factors in a checkpoint, and never adds any to its
// model.
void check_lora_is_saved(const PlannedRun& run, CheckResult& result) {
  const Config& config = run.config;
  if (config.trainer != Trainer::kPretrain || !is_truthy(config["lora.enable_lora"]) ||
      !is_truthy(config["enable_checkpointing"])) {
    return;
  }
  Finding& finding = result.error("lora-not-saved",
                                  "under lora.enable_lora=true, the pre-trainer of MaxText 0.2.7 "
                                  "saves checkpoints that hold no weights",
                                  "Train LoRA with train_sft and check that with --trainer sft, or "
                                  "set lora.enable_lora=false.");
  const std::optional<VersionEvidence>& used = config.release.evidence();
  if (used && used->version != MaxTextVersion::k0_2_7) finding.severity = Severity::kWarning;
}

CheckResult check_settings(const PlannedRun& run) {
  CheckResult result = run.start("settings");
  const Path& folder = run.config.release.folder();
  const std::string& version = name_of(run.config.release.version());
  result.summary = fmt::format(
      "{} for the {} trainer, by {}", count_of(run.config.values.own_keys().size(), "setting"),
      name_of(run.config.trainer),
      folder.empty() ? "the built-in data of MaxText " + version : folder.string());
  if (!folder.empty() && !run.config.release.has_own_declarations())
    result.summary += " and the built-in schema";
  result.facts = {{"trainer", name_of(run.config.trainer)}, {"maxtext_version", version}};
  warn_of_mxfp8_sizes(run, result);
  check_lora_is_saved(run, result);
  return result;
}

PlannedRun plan_run(Config config) {
  PlannedRun run{.config = std::move(config)};
  run.settings = run.config.settings();
  run.violations = broken_constraints(run.config);
  build_mesh(run);
  build_model(run);
  if (!run.layer_input_bytes) {
    for (const std::string& tag : declared_tags(run.settings, run.model)) run.tags[tag];
  }
  if (run.config.release.is_at_least(MaxTextVersion::k0_2_7)) add_release_tags(run);
  return run;
}

// In the order of the report.
constexpr CheckResult (*kChecks[])(const PlannedRun&) = {
    check_settings,
    check_mesh,
    check_remat,
    check_memory,
};

}  // namespace

int64_t whole_bytes(double bytes) { return static_cast<int64_t>(std::clamp(bytes, 0.0, 0x1p62)); }

double size_of_setting(const Config& config, const char* key) {
  const std::string name = value_text(config[key]);
  // A later MaxText allows float8, which nothing is cast to here.
  const std::optional<DType> dtype = dtype_from_name(name);
  return static_cast<double>(size_of(dtype ? *dtype : parse_weight_dtype(name, key)));
}

double Parameters::elements() const {
  auto product = static_cast<double>(count);
  for (const int64_t extent : shape) product *= static_cast<double>(extent);
  return product;
}

CheckResult PlannedRun::start(const std::string& check) const {
  CheckResult result{.name = check};
  for (const Violation& violation : violations) {
    if (violation.check == check) result.error(violation.code, violation.message, violation.fix);
  }
  return result;
}

Report check_run(const ConfigRequest& request, std::optional<int64_t> devices, bool opens_remote,
                 Notes& notes) {
  const PlannedRun run = plan_run(resolve(request, devices, notes));
  Report report{.title = "config check",
                .path = request.file.string(),
                .model = run.settings.text("model_name")};
  for (const auto check : kChecks) report.checks.push_back(check(run));
  if (std::optional<CheckResult> loaded = check_checkpoint(run, opens_remote))
    report.checks.push_back(*std::move(loaded));
  for (const Note& note : notes.take()) {
    if (note.is_warning) {
      report.checks[0].warning("setting-ignored", note.text, note.remedy);
    } else {
      notes.say(note.text, note.remedy);
    }
  }
  return report;
}

}  // namespace tensorferry
