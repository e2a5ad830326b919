#include "convert/train_state/train_state.h"

#include <algorithm>

#include "base/error.h"
#include "convert/train_state/layer_state.h"
#include "convert/train_state/moments.h"
#include "convert/train_state/spelling.h"
#include "formats/orbax/steps.h"

namespace tensorferry {
namespace {

Settings training_settings(const Identity& source, const ModelRequest& request) {
  const RunSettings* run = source.lineage.last_run();
  return Settings()
      .with(run != nullptr ? run->values : Overrides{})
      .with(request.file)
      .with(request.overrides);
}

// Each layout and each trainer derives its random numbers in its own way.
void require_no_random_draws(const Settings& settings) {
  const char* key = settings.number("dropout_rate") > 0                ? "dropout_rate"
                    : settings.flag("use_random_routing")              ? "use_random_routing"
                    : settings.text("quantization").starts_with("int") ? "quantization"
                                                                       : nullptr;
  if (key == nullptr) return;
  fail(
      "under {}={} the run draws random numbers, and its streams cannot be carried into another "
      "layout or tree. Keep scan_layers and --tree as they were, or leave --train-state out.",
      key, settings.text(key));
}

bool has_streams(const std::vector<const StateLeaf*>& variables) {
  return std::ranges::any_of(variables,
                             [](const StateLeaf* leaf) { return contains(leaf->path, ".rngs."); });
}

auto fusion_of(const Model& model) {
  const MaxTextForm& form = model.form;
  return std::tuple(form.fused_qkv, form.fused_mlp, form.fused_experts, form.flat_experts);
}

// The weights' tree comes first, and then the optimizer's if that has its own.
void join_items(const std::vector<std::pair<const char*, StatePlan*>>& items, Plan& plan,
                OrbaxOptions& orbax) {
  plan = {};
  orbax.items.clear();
  orbax.chunks.clear();
  for (const auto& [name, item] : items) {
    orbax.items.push_back({name, plan.outputs.size(), std::move(item->structure)});
    for (std::vector<Move>& moves : item->plan.moves) {
      for (Move& move : moves) move.source += plan.sources.size();
    }
    std::ranges::move(item->plan.sources, std::back_inserter(plan.sources));
    std::ranges::move(item->plan.outputs, std::back_inserter(plan.outputs));
    std::ranges::move(item->plan.moves, std::back_inserter(plan.moves));
    std::ranges::move(item->chunks, std::back_inserter(orbax.chunks));
  }
}

// MaxText's models and Tunix's own have no module in common but those of the weights. Streams that
// nothing draws from hold nothing of the training.
void leave_streams_behind(SavedState& saved) {
  std::erase_if(saved.leaves, [&](const StateLeaf& leaf) {
    if (leaf.owner != StateLeaf::Owner::kModel) return false;
    if (is_one_of("rngs", split(leaf.name(), '.'))) return true;
    fail("{} has {}, which the other model has no place for. Leave --train-state out.",
         saved.path.string(), leaf.tensor.name);
  });
}

void add_variables(const SavedState& saved, const Model& source, const Model& target, TreeKind kind,
                   StatePlan& state) {
  std::vector<const StateLeaf*> variables;
  for (const StateLeaf& leaf : saved.leaves) {
    if (leaf.owner == StateLeaf::Owner::kModel) variables.push_back(&leaf);
  }
  const bool needs_streams = kind == TreeKind::kNnxSft || kind == TreeKind::kNnxRl;
  if (needs_streams && kind != saved.kind && !has_streams(variables)) {
    fail(
        "{} lacks the random streams of MaxText's model, which Tunix restores too. Pass --tree "
        "linen, resume from that with the pre-trainer of MaxText 0.2.7, and convert a step that it "
        "saves.",
        saved.path.string());
  }
  for (const StateLeaf* leaf : variables) {
    if (fusion_of(source) == fusion_of(target) || contains(leaf->path, ".rngs.")) continue;
    fail(
        "{} belongs to one kernel, and cannot be carried where kernels are fused or split. Keep "
        "fused_qkv, fused_mlp and prefuse_moe_weights as they were.",
        leaf->tensor.name);
  }
  if (!variables.empty() && moves_layers(source, target))
    return add_moved_variables(variables, source, target, needs_streams, state);
  for (const StateLeaf* leaf : variables) state.add_copy(*leaf);
}

void say_what_changes(const SavedState& saved, TreeKind kind, bool clips, Notes& notes) {
  if (kind == saved.kind) return;
  if (kind == TreeKind::kTunix) {
    notes.say(fmt::format(
        "Tunix restores the optimizer's state into the same optimizer, with a schedule for its "
        "learning rate{}.",
        clips ? ", chained after optax.clip_by_global_norm" : ""));
  }
  if (kind != TreeKind::kLinen && !saved.other_items.empty()) {
    notes.warn(
        "the data iterator's state is carried, but Tunix does not read it. It skips as many "
        "batches "
        "of its own data as there were steps.");
  } else if (kind == TreeKind::kLinen && saved.other_items.empty()) {
    notes.say("the step has no data iterator's state, so the data is read from its start.");
  }
}

}  // namespace

void carry_train_state(const Identity& source, const Model& target, const ConvertOptions& options,
                       Output& output, OrbaxOptions& orbax, Notes& notes) {
  SavedState saved = open_saved_state(source.tree, notes);
  const TreeKind saved_kind = saved.kind.value_or(TreeKind::kLinen);
  const TreeKind kind = options.keeps_tree ? saved_kind : options.tree;
  const bool is_pretrainers = kind == TreeKind::kLinen;
  const bool changes_model = (kind == TreeKind::kTunix) != (saved_kind == TreeKind::kTunix);
  const bool is_rescan = changes_model || moves_layers(source.model, target);
  const bool keeps_fusion = fusion_of(source.model) == fusion_of(target);
  const Settings settings = training_settings(source, options.request);
  const bool clips = settings.number("gradient_clipping_threshold") > 0;
  if (is_rescan || is_pretrainers != (saved_kind == TreeKind::kLinen))
    require_no_random_draws(settings);
  if ((changes_model || !keeps_fusion) && settings.text("opt_type") == "muon")
    notes.warn("Muon treats each kernel as one matrix, so other kernels change its steps.");
  if (!is_pretrainers && settings.text("opt_type") == "muon") {
    notes.warn(
        "Tunix 0.1.8 cannot restore any state of Muon, not even its own. MaxText's pre-trainer "
        "can, "
        "from --tree linen.");
  }
  if (changes_model) leave_streams_behind(saved);
  if (kind != saved.kind) spell_as(kind, clips, saved);

  const WeightMoves weights = weight_moves(saved, output.plan, orbax.chunks);
  StatePlan model;
  StatePlan apart;
  StatePlan& optimizer = is_pretrainers ? model : apart;
  add_weights(weights, model);
  add_variables(saved, source.model, target, kind, model);
  optimizer.structure.sequences = saved.sequences;
  const bool keeps_layout =
      !is_rescan && keeps_fusion && source.model.form.scan_axis == target.form.scan_axis;
  add_optimizer_state(saved, weights, keeps_layout, optimizer);
  if (is_pretrainers) {
    join_items({{kLinenItem, &model}}, output.plan, orbax);
  } else {
    join_items({{kWeightsItem, &model}, {kOptimizerItem, &optimizer}}, output.plan, orbax);
  }
  orbax.kept_metadata = saved.kept_metadata;
  orbax.kept_files = saved.other_items;
  output.step = saved.step_in(kind);
  output.target_text += fmt::format(", a train state after {}", count_of(saved.updates, "step"));
  std::vector<Path>& sources = output.destination.sources;
  for (const Path& path : saved.sources) {
    if (path != saved.path) sources.push_back(path);
  }
  say_what_changes(saved, kind, clips, notes);
}

Overrides resume_arguments(const Output& output, const OrbaxOptions& orbax, Notes& notes) {
  const Path& root = output.destination.path;
  const Path run = root.parent_path();
  if (root.filename() == kCheckpointsFolder && !run.filename().empty())
    return {{"base_output_directory", run.parent_path()}, {"run_name", run.filename()}};
  const bool is_pretrainers = orbax.items.size() == 1;
  if (!is_pretrainers || !orbax.kept_files.empty()) {
    notes.warn(fmt::format(
        "MaxText restores {} only from a run's own folder. To resume, move {} to "
        "<base_output_directory>/<run_name>/checkpoints.",
        is_pretrainers ? "the data iterator" : "Tunix's optimizer state", root.string()));
  }
  return {{is_pretrainers ? "load_full_state_path" : "load_parameters_path",
           root / std::to_string(output.step) / orbax.items[0].name}};
}

}  // namespace tensorferry
