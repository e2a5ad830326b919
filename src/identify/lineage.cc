#include "identify/lineage.h"

#include "base/error.h"
#include "config/settings/builtin.h"
#include "formats/orbax/directory.h"
#include "identify/choose_settings.h"
#include "identify/fit_settings.h"
#include "model/family.h"
#include "model/hf_model.h"
#include "storage/gcs/bucket.h"
#include "storage/location.h"

namespace tensorferry {
namespace {

// Pre-training, SFT, DPO and RL make four. A path may also lead back to its own run.
constexpr int kMaxAncestors = 8;

bool is_stored_in_orbax(const WeightTree& tree) {
  return tree.checkpoint.format == Format::kOrbax && !tree.checkpoint.encoding.empty();
}

std::string loaded_path(const RunSettings& run) {
  const std::string path = run.text("load_parameters_path");
  const std::string named = path.empty() ? run.text("load_full_state_path") : path;
  // A link's query may hold a token, and this path is named aloud.
  return contains(named, "://") ? named.substr(0, named.find('?')) : named;
}

// Tunix restores from the folder that it saves to, so an import may be step 0 of the run.
Path import_before(const WeightTree& tree) {
  const Path& path = tree.checkpoint.path;
  if (!tree.is_tunix || tree.checkpoint.step.value_or(0) == 0 || read_record(path)) return {};
  const Path first = path.parent_path().parent_path() / "0" / path.filename();
  return read_record(first) ? first : Path();
}

// MaxText also goes by the name, so an unknown one cannot be replaced without the user's word.
void settle_model_name(RunSettings& run, const ModelRequest& request, const Path& tree,
                       Notes& notes) {
  const std::string name = spelled_model_name(run.text("model_name"));
  if (name == "default" || is_one_of(name, model_names())) return;
  if (request.name().empty()) {
    fail(
        "model_name={} is no model that tensorferry knows. If it computes as one that "
        "`tensorferry models` lists, name that one with --model.",
        name);
  }
  run.values["model_name"] = find_preset(request.name()).name;
  if (name.empty()) return;
  notes.warn(fmt::format("{} was trained as model_name={}, which is not known. Taking it for {}.",
                         tree.string(), name, request.name()));
}

Original original_in(const Path& folder, const std::string& name, const ModelRequest& request) {
  const HfConfig config = HfConfig::read(folder / kHfConfigFile);
  const Architecture architecture = architecture_from_hf(config);
  Notes unheard;
  const Model model =
      name.empty() || name == "default"
          ? nearest_maxtext_model(architecture, {{}, request.file})
          : choose_maxtext_model(architecture, {{{"model_name", name}}, request.file}, unheard);
  Record record{differences_from_preset(model.settings), folder};
  // config.json cannot say how the import was made, where there is more than one way.
  if (record.settings.contains("normalize_embedding_logits"))
    record.assumed.emplace_back("normalize_embedding_logits");
  if (name.empty() && architecture.family->maxtext.has_both_rope_orders)
    record.assumed.emplace_back("rope_type");
  return {Origin::kBase, record, config};
}

void inherit(Lineage& lineage, Path path, const ModelRequest& request, Notes& notes) {
  for (int ancestor = 0; ancestor < kMaxAncestors; ++ancestor) {
    if (!is_file(path / kHfConfigFile)) {
      const std::optional<TreeLocation> tree =
          is_folder(path) ? locate_orbax_tree(path, notes) : std::nullopt;
      const auto no_tensors = [](const std::string&) { return false; };
      path = tree ? tree->path : open_checkpoint(path, notes, no_tensors).folder();
    }
    if (is_file(path / kHfConfigFile)) {
      const RunSettings* run = lineage.last_run();
      lineage.original = original_in(path, run ? run->text("model_name") : request.name(), request);
      return;
    }
    if (const std::optional<Record> record = read_record(path)) {
      lineage.original = {Origin::kBase, *record, record->config()};
      return;
    }
    Notes unheard;
    const std::optional<RunSettings> run = find_run_settings(path, unheard);
    if (!run || run->values.empty()) return;
    if (!lineage.base_run) lineage.base_run = run;
    const std::string earlier = loaded_path(*run);
    if (!is_within_reach(earlier, path)) return;
    notes.say(fmt::format("{} was in turn trained from {}.", path.string(), earlier));
    path = user_path(earlier);
  }
}

// Vocabularies are padded, and a missing head is for the tensors to answer for.
void require_fitting_base(const Lineage& lineage, const WeightTree& tree) {
  if (!lineage.base_run && !lineage.original) return;
  const Overrides settings =
      lineage.base_run ? model_settings_of(*lineage.base_run) : lineage.original->record.settings;
  const std::string found =
      contradiction(tree, settings_of(settings), {"vocab_size", "logits_via_embedding"});
  if (found.empty()) return;
  fail(
      "{} is not the model that {} was trained from: {}. Give that model as --base, or take only "
      "a tokenizer with --tokenizer.",
      lineage.base.string(), tree.checkpoint.path.string(), found);
}

void add_base(Lineage& lineage, const WeightTree& tree, const Path& base,
              const ModelRequest& request, Notes& notes) {
  lineage.base = base;
  const Path import = base == tree.checkpoint.path ? import_before(tree) : Path();
  inherit(lineage, import.empty() ? base : import, request, notes);
  // An adapter's base is the tree itself.
  if (base == tree.checkpoint.path) return;
  require_fitting_base(lineage, tree);
  if (!lineage.base_run && !lineage.original && !request.base.empty()) {
    notes.warn(fmt::format("--base {} has no config.json, record or saved settings to take.",
                           base.string()));
  }
}

}  // namespace

const RunSettings* Lineage::last_run() const {
  if (run) return &*run;
  return base_run ? &*base_run : nullptr;
}

bool is_within_reach(const std::string& found, const Path& tree) {
  const bool is_in_bucket = found.starts_with(kBucketScheme);
  if (is_in_bucket ? !tree.native().starts_with(kBucketScheme) : !found.starts_with('/'))
    return false;
  if (!is_in_bucket && contains(found, "://")) return false;
  try {
    return is_present(user_path(found));
  } catch (const InputError&) {
    return false;
  } catch (const EnvironmentError&) {
    return false;
  }
}

Overrides model_settings_of(const RunSettings& run) {
  const Settings all = Settings().with(run.values);
  const bool has_pipeline = has_pipeline_stages(all);
  Overrides settings = run.values;
  std::erase_if(settings, [&](const auto& entry) {
    const std::string& key = entry.first;
    if (is_one_of(key, pipeline_keys())) return !has_pipeline;
    // MaxText splits the fused heads within each shard.
    if (key == "ici_tensor_parallelism") return !all.flag("fused_qkv");
    return !Settings::is_read(key) || is_run_key(key) || is_one_of(key, layout_keys()) ||
           key.starts_with("lora.");
  });
  return settings;
}

Lineage lineage_of_run(const WeightTree& tree, const ModelRequest& request, Notes& notes) {
  const Path& path = tree.checkpoint.path;
  Lineage lineage;
  if (request.run_config) {
    if (!request.run_config->empty())
      lineage.run = read_run_settings(*request.run_config, path, notes);
  } else if (is_stored_in_orbax(tree) && !tree.is_tunix && !read_record(path)) {
    // A tree with a record is our own output, wherever it was put. Tunix logs no settings.
    lineage.run = find_run_settings(path, notes);
  }
  if (lineage.run && lineage.run->values.empty())
    lineage.doubt = std::exchange(lineage.run, {})->doubt;
  if (!lineage.run) return lineage;
  const std::string file = lineage.run->file;
  try {
    settle_model_name(*lineage.run, request, path, notes);
    const std::string found = contradiction(tree, settings_of(model_settings_of(*lineage.run)));
    if (found.empty()) {
      notes.say(fmt::format("taking the run's settings from {}.", file));
      return lineage;
    }
    notes.warn(fmt::format("the settings in {} belong to another run, and are set aside: {}.", file,
                           found));
  } catch (const InputError& error) {
    lineage.objection = fmt::format(
        "the run's settings in {} cannot be used: {} If they are another run's, pass --run-config "
        "none.",
        file, error.what());
  }
  lineage.run.reset();
  return lineage;
}

Path base_of(const Lineage& lineage, const WeightTree& tree, const ModelRequest& request,
             Notes& notes) {
  if (!request.base.empty()) {
    if (!is_present(request.base))
      fail("--base {} does not exist. Check the path.", request.base.string());
    // The run's own folder would stand for its latest step.
    Path import = import_before(tree);
    const bool is_run =
        !import.empty() && real_path(import.parent_path().parent_path()) == real_path(request.base);
    return is_run ? import : request.base;
  }
  if (Path import = import_before(tree); !import.empty()) {
    notes.say(fmt::format("reading {}, from which the run started.", import.string()));
    return import;
  }
  const std::string named = lineage.run ? loaded_path(*lineage.run) : "";
  if (is_within_reach(named, tree.checkpoint.path)) {
    notes.say(fmt::format("reading {}, from which the run started.", named));
    return user_path(named);
  }
  if (named.empty() && request.takes_base_from_run) {
    fail("--base run needs the run's load_parameters_path, and {} has none. Give the base's path.",
         tree.checkpoint.path.string());
  }
  if (named.empty()) return {};
  const std::string text =
      contains(named, "://") && !is_remote(tree.checkpoint.path)
          ? fmt::format(
                "the run started from {0}, and a local job does not reach for the network. "
                "To read it, pass --base {0}.",
                named)
          : fmt::format(
                "the run started from {}, which cannot be found. If it has moved, give its "
                "new place with --base.",
                named);
  if (request.takes_base_from_run) fail("{}", text);
  notes.say(text);
  return {};
}

void add_ancestors(Lineage& lineage, const WeightTree& tree, const Path& base,
                   const ModelRequest& request, Notes& notes) {
  const std::optional<Record> own =
      is_stored_in_orbax(tree) ? read_record(tree.checkpoint.path) : std::nullopt;
  Lineage longer = lineage;
  const auto pass_over = [&](const std::exception& error) {
    if (request.has_base()) throw;
    notes.warn(fmt::format("nothing is taken from {}: {}", base.string(), error.what()));
  };
  try {
    if (!base.empty() && (!own || base != tree.checkpoint.path))
      add_base(longer, tree, base, request, notes);
    lineage = longer;
  } catch (const InputError& error) {
    pass_over(error);
  } catch (const EnvironmentError& error) {
    pass_over(error);
  }
  if (!own) return;
  // The record says how these very weights were written, so a base can only add to it.
  Original original{Origin::kRecord, *own, own->config()};
  if (!original.config && lineage.original) {
    original.config = lineage.original->config;
    original.record.files = lineage.original->record.files;
  }
  lineage.original = original;
  lineage.base_run.reset();
}

}  // namespace tensorferry
