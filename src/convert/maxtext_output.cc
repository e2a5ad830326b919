#include <set>

#include "base/error.h"
#include "base/json.h"
#include "convert/chunk_shapes.h"
#include "convert/exported_model.h"
#include "convert/fp8_import.h"
#include "convert/head_order.h"
#include "convert/loading_mesh.h"
#include "convert/orbax_step.h"
#include "convert/run_files.h"
#include "convert/source_model.h"
#include "convert/train_state/train_state.h"
#include "identify/choose_settings.h"
#include "identify/original.h"
#include "identify/record.h"
#include "identify/version_evidence.h"
#include "model/blocks/fp8_scales.h"
#include "model/family.h"
#include "model/precision.h"
#include "model_files/tokenizer_size.h"
#include "plan/model_plan.h"
#include "weight_tree/hash_tables.h"

namespace tensorferry {
namespace {

// Scanned on axis 1 where MaxText can, unless the request says otherwise. Fused projections stay as
// they are.
Model in_requested_layout(Model model, const ModelRequest& request) {
  const Architecture before = model_from_settings(model.settings).architecture;
  // MaxText's scanned blocks of a few families ignore some settings.
  const auto changes_with = [&](const Overrides& layout) {
    return differences(before, model_from_settings(model.settings.with(layout)).architecture);
  };
  const bool scans = can_scan(model) && changes_with({{"scan_layers", "true"}}).empty();
  Overrides layout = {{"scan_layers", format_setting(scans)}, {"param_scan_axis", "1"}};
  for (const std::string& key : layout_keys()) {
    for (const Overrides* said : {&request.file, &request.overrides}) {
      if (said->contains(key)) layout[key] = said->at(key);
    }
  }
  // A run logs what this became under its own scan_layers.
  if (const char* key = "prune_shared_indexers"; !request.overrides.contains(key))
    layout[key] = "null";
  if (const std::vector<Difference> changed = changes_with(layout); !changed.empty()) {
    fail("the {} is {}, but MaxText makes it {} with scan_layers={}. Pass scan_layers={}.",
         changed[0].label(), changed[0].first, changed[0].second, layout["scan_layers"],
         format_setting(model.form.scanned));
  }
  model.settings = model.settings.with(layout);
  model.form = model_from_settings(model.settings).form;
  return model;
}

void choose_version(Model& target, const Identity& source, const ConvertOptions& options,
                    Notes& notes) {
  std::optional<VersionEvidence> evidence = stated_version(options.maxtext_version);
  const Family& family = *target.architecture.family;
  if (needs_release(target)) {
    if (options.maxtext_version == MaxTextVersion::kE591f30)
      fail("MaxText e591f30 has no {}. Leave --maxtext-version out.",
           target.form.flat_experts ? "moe_flat_fsdp_weights"
           : stores_fp8(target)     ? "FP8 kernels"
                                    : target.name());
    return lay_out_for(MaxTextVersion::k0_2_7, target);
  }
  if (!depends_on_version(target)) return;
  if (!evidence) evidence = version_of_source(source);
  if (!evidence) evidence = version_in_use(options.request.config_file);
  const MaxTextVersion version = evidence ? evidence->version : family.maxtext.default_version;
  lay_out_for(version, target);
  if (evidence && !options.maxtext_version) {
    notes.say(fmt::format(
        "writing the layout of MaxText {}, going by {}. --maxtext-version chooses another.",
        name_of(version), evidence->source));
  } else if (!evidence && version == MaxTextVersion::kE591f30 && target.form.scanned) {
    notes.warn(
        "this is the scanned layout of MaxText as of commit e591f30. Release 0.2.7 has another for "
        "this family: for that, pass --maxtext-version 0.2.7.");
  }
  if (const std::string text = version_disagreement(target); !text.empty())
    notes.warn(text + ". With that MaxText, convert with --model deepseek3-671b.");
}

// A Linen tree has a collection for each kind of state, beside that of the parameters.
void name_as_stored(TreeKind kind, const Model& model, Plan& plan) {
  std::set<std::string> state;
  for (const Weight& weight : weights_of(model)) {
    if (weight.is_state) state.insert(weight.maxtext.name);
  }
  for (OutputTensor& tensor : plan.outputs) {
    const char* of_state = is_hash_table(tensor.name) ? "Tid2EidVar" : "MoEBiasVar";
    tensor.name = kind == TreeKind::kLinen
                      ? fmt::format("params.{}.{}",
                                    state.contains(tensor.name) ? of_state : "params", tensor.name)
                      : (kind == TreeKind::kNnxRl ? "base." : "") + tensor.name + ".value";
  }
}

}  // namespace

std::string load_arguments(const Model& model, bool is_identified, const Overrides& mesh,
                           const Overrides& paths) {
  Strings words;
  if (is_identified) {
    Overrides changed = differences_from_preset(model.settings);
    words.push_back(format_overrides({{"model_name", model.name()}}));
    changed.erase("model_name");
    changed.merge(fp8_weight_dtype(model));
    if (!changed.empty())
      words.push_back("override_model_config=true " + format_overrides(changed));
  }
  const MaxTextForm& form = model.form;
  words.push_back("scan_layers=" + format_setting(form.scanned));
  if (form.scan_axis != 1) words.push_back(fmt::format("param_scan_axis={}", form.scan_axis));
  if (form.fused_qkv) words.emplace_back("fused_qkv=true");
  if (form.fused_mlp) words.emplace_back("fused_mlp=true");
  // MaxText takes flat experts only with these kernels.
  if (form.flat_experts)
    words.emplace_back("moe_flat_fsdp_weights=true use_tokamax_gmm=true use_gmm_v2=true");
  if (form.fused_experts)
    words.emplace_back(form.flat_experts ? "moe_use_fused_gmm3d=true" : "prefuse_moe_weights=true");
  const bool has_tower = model.architecture.vision.has_value();
  if (!has_tower && is_identified && find_preset(model.name()).settings().flag("use_multimodal")) {
    if (!contains(join(words, " "), "override_model_config"))
      words.emplace_back("override_model_config=true");
    words.emplace_back("use_multimodal=false");
  }
  if (has_tower) words.emplace_back("use_multimodal=true");
  if (!mesh.empty()) words.push_back(format_overrides(mesh));
  words.push_back(format_overrides(paths));
  return join(words, " ");
}

Model maxtext_target(Identity& known, const ConvertOptions& options, Notes& notes) {
  if (known.tree.side == Side::kHf) {
    const Variant variant = known.model.variant;
    known.model = choose_maxtext_model(known.model.architecture, options.request, notes);
    known.model.variant = variant;
  } else {
    // Padding rows may have been trained, so a rescan moves them too.
    known.model.architecture.vocab = known.model.form.vocab_rows;
  }
  Model target = in_requested_layout(known.model, options.request);
  choose_fp8(target, known.tree, options);
  choose_version(target, known, options, notes);
  require_scannable(target);
  return target;
}

Output maxtext_output(ModelSource source, const ConvertOptions& given, Notes& notes) {
  const ConvertOptions chosen = without_tower_beside_fp8(given, source, notes);
  Identity known = checked_source(std::move(source), chosen, Side::kMaxText, notes);
  const ConvertOptions options = with_run_tokenizer(chosen, known, notes);
  Model target = maxtext_target(known, options, notes);
  const std::optional<Mesh> mesh = named_mesh(target, options, notes);
  Overrides recorded = keep_head_order(known, target, mesh, notes);
  OrbaxOptions orbax{{{options.tree == TreeKind::kLinen ? kLinenItem : kWeightsItem}},
                     options.compress,
                     target.form.scanned};

  Output output;
  describe_source(known, options, output);
  output.target_text = fmt::format("MaxText, {}", target.form.scanned ? "scanned" : "unscanned");
  if (mesh) output.target_text += ", cut for " + describe_mesh(*mesh);
  output.plan = plan_model(known.tree, known.model, target, Side::kMaxText, options.dtype);
  import_as_fp8(target, options, output.plan, notes);
  orbax.chunks = mesh ? cut_for_mesh(output.plan, target, *mesh, notes)
                      : cut_for_usual_meshes(output.plan, target);
  // Pieces of other chunks must not be taken over.
  for (const Shape& chunk : orbax.chunks) output.destination.options += format_shape(chunk);
  if (options.train_state) {
    carry_train_state(known, target, options, output, orbax, notes);
  } else {
    name_as_stored(options.tree, target, output.plan);
  }
  const Path tree = write_as_step(options, orbax, output);
  const Path loaded = options.destination / std::to_string(output.step) / tree.filename();
  output.maxtext_arguments = load_arguments(
      target, known.is_identified, mesh ? mesh_arguments(options.request) : Overrides{},
      options.train_state ? resume_arguments(output, orbax, notes)
                          : Overrides{{"load_parameters_path", loaded}});

  FileSet files = files_to_carry(known, options);
  warn_of_larger_tokenizer(files, target.form.vocab_rows, notes);
  const std::string config = known.differs_from_config
                                 ? format_json(exported_config(known, options, output.plan, notes))
                                 : "";
  if (known.config && config.empty()) files[kHfConfigFile] = known.files / kHfConfigFile;
  if (!known.is_identified && !files.empty()) {
    fail(
        "--tokenizer is recorded with the model's name, which the shapes do not give. Pass "
        "--model.");
  }
  if (known.is_identified) recorded.merge(differences_from_preset(target.settings));
  recorded.merge(fp8_weight_dtype(target));
  const Record record{
      known.is_identified ? recorded : Overrides{}, {}, known.assumed, is_trained(known.lineage)};
  output.destination.write_companions = [tree, record, files, config](const Path& root) {
    if (!record.settings.empty()) write_record(root / tree, record, files, config);
  };
  return output;
}

}  // namespace tensorferry
