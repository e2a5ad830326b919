#include <algorithm>

#include "base/interrupt.h"
#include "base/json.h"
#include "convert/source_model.h"
#include "formats/safetensors_writer.h"
#include "models/family.h"
#include "models/hf_model.h"
#include "models/padding.h"
#include "models/presets.h"
#include "models/siglip.h"
#include "plan/model_plan.h"
#include "storage/location.h"

namespace tensorferry {
namespace {

// What MaxText does not record: from the import, else from beside the tokenizer, else the preset.
Json starting_config(const KnownModel& known, const ConvertOptions& options) {
  if (known.config) return text_config(*known.config).json();
  Json config = Json::object();
  for (const auto& [key, value] : find_preset(known.model.name()).hf)
    config[key] = Json::parse(value);
  const Path beside_tokenizer = options.tokenizer / kHfConfigFile;
  const Json theirs = !options.tokenizer.empty() && is_file(beside_tokenizer)
                          ? text_config(HfConfig::read(beside_tokenizer)).json()
                          : Json();
  for (const char* key : {"bos_token_id", "eos_token_id", "pad_token_id"}) {
    if (theirs.contains(key)) config[key] = theirs[key];
    // A preset's ids mean nothing in a smaller vocabulary.
    const Json& ids = member(config, key);
    const auto is_outside = [&](const Json& id) { return id >= known.model.architecture.vocab; };
    if (std::any_of(ids.begin(), ids.end(), is_outside)) config[key] = nullptr;
  }
  if (known.model.architecture.rotary.type == "yarn") {
    config["max_position_embeddings"] = known.model.settings.integer("max_position_embeddings");
  }
  return config;
}

// transformers casts every weight to the one type that config.json names.
DType main_dtype(const Plan& plan) {
  std::map<DType, int64_t> counts;
  for (const OutputTensor& output : plan.outputs)
    counts[output.dtype] += element_count(output.shape);
  return std::max_element(counts.begin(), counts.end(),
                          [](const auto& a, const auto& b) { return a.second < b.second; })
      ->first;
}

// The tokenizer usually lies beside the config of the model that was imported, which may know
// better.
void warn_of_other_config(const KnownModel& known, const ConvertOptions& options, Notes& notes) {
  const Path file = options.tokenizer / kHfConfigFile;
  if (known.config || options.tokenizer.empty() || !is_file(file)) return;
  try {
    const Architecture theirs = architecture_from_hf(HfConfig::read(file));
    if (theirs.family != known.model.architecture.family ||
        theirs.embed != known.model.architecture.embed)
      return;
    for (const Difference& difference : differences(known.model.architecture, theirs)) {
      notes.warn(fmt::format("the {} is exported as {}, from MaxText's settings, but is {} in {}.",
                             difference.property, difference.first, difference.second,
                             file.string()));
    }
  } catch (const InputError&) {
    // A tokenizer may come from a model that we do not know.
  }
}

void note_what_differs(const KnownModel& known, const ConvertOptions& options, Notes& notes) {
  const Model& model = known.model;
  if (known.tree.side == Side::kHf) return;
  if (const int64_t padding = model.form.vocab_rows - model.architecture.vocab; padding > 0) {
    notes.say(fmt::format("leaving out {} rows of vocabulary padding.", padding));
  }
  for (const std::string& key : layout_keys()) {
    const auto said = options.request.overrides.find(key);
    if (said == options.request.overrides.end() || model.settings.equals(key, said->second))
      continue;
    notes.warn(fmt::format("the checkpoint was saved with {}={}, and is read that way.", key,
                           model.settings.text(key)));
  }
  warn_of_other_config(known, options, notes);
  const Overrides& published = find_preset(model.name()).hf;
  if (!known.config && published.contains("n_group") &&
      model.architecture.experts->routing.groups <= 1) {
    notes.warn(
        fmt::format("the published model routes through {} of {} expert groups. MaxText, as set, "
                    "does not, and nor will this export. {}",
                    published.at("topk_group"), published.at("n_group"),
                    model.architecture.family->disagreement(kRoutingProperty)));
  }
  if (!known.config && model.name() == "llama3.3-70b" && !model.form.rotary_pairs) {
    notes.warn(
        "MaxText runs llama3.3-70b without the published model's rotary scaling, and so will "
        "this export. If it was trained with rope_type=llama3.1, pass that.");
  }
}

// The weights are worth having without one, so a tokenizer that is out of reach is a warning.
ConvertOptions with_hub_tokenizer(ConvertOptions options, const KnownModel& known, Notes& notes) {
  if (!options.hub_tokenizer || !options.tokenizer.empty()) return options;
  std::string name = *options.hub_tokenizer;
  if (const FileSet own = files_to_carry(known, options);
      name.empty() && own.size() == own.count(kGenerationFile))
    name = find_preset(known.model.name()).hub;
  if (name.empty()) return options;
  try {
    options.tokenizer = user_path("hf://" + name);
    // A gated model lists its files to anyone.
    for (const auto& [own_name, path] : files_to_carry(known, options)) {
      const File file = File::open(path);
      char first = 0;
      file.read(0, &first, std::min<int64_t>(file.size(), 1));
    }
    notes.say(fmt::format("taking the tokenizer from hf://{}.", name));
  } catch (const Interrupted&) {
    throw;
  } catch (const std::runtime_error& error) {
    options.tokenizer.clear();
    notes.warn(fmt::format("no tokenizer is taken from {}: {}", name, error.what()));
  }
  return options;
}

// The tower is named as the original's config.json has it, or else as transformers 5 does.
void nest_beside_tower(const KnownModel& known, const ConvertOptions& options, Plan& plan,
                       Json& config, Notes& notes) {
  std::optional<HfConfig> original = known.config;
  if (const Path file = options.tokenizer / kHfConfigFile;
      !original && !options.tokenizer.empty() && is_file(file)) {
    original = HfConfig::read(file);
  }
  Json whole = original && original->has("vision_config") ? original->json() : Json::object();
  write_hf_siglip(*known.model.architecture.vision, config, whole);
  config = whole;
  const bool for_transformers4 =
      original && original->text("transformers_version").starts_with("4.");
  for (OutputTensor& output : plan.outputs)
    output.name = multimodal_name(output.name, for_transformers4);
  if (!original)
    notes.say(
        "the vision tower has the names of transformers 5. For those of 4, give the published "
        "model's folder as --tokenizer.");
}

}  // namespace

Output hf_output(WeightTree tree, const ConvertOptions& given, Notes& notes) {
  KnownModel known = checked_source(std::move(tree), given, Side::kHf, notes);
  const ConvertOptions options = with_hub_tokenizer(given, known, notes);
  find_vocabulary_padding(known);
  note_what_differs(known, options, notes);

  Output output;
  describe_source(known, options, output);
  output.target_text = "Hugging Face";
  output.destination.path = options.destination;
  const Architecture& architecture = known.model.architecture;
  Model target = known.model;
  target.variant = architecture.family->published_variant();
  target.variant.prediction_norms = known.model.variant.prediction_norms;
  output.plan = plan_model(known.tree, known.model, target, Side::kHf, options.dtype);
  choose_tiles(output.plan, Tiling::kOutputOrder);

  Json config = starting_config(known, options);
  write_hf_config(architecture, main_dtype(output.plan), config, notes);
  if (architecture.vision) nest_beside_tower(known, options, output.plan, config, notes);
  const FileSet files = files_to_carry(known, options);
  if (files.size() == files.count(kGenerationFile)) {
    const std::string& hub = find_preset(known.model.name()).hub;
    notes.say(fmt::format("the export has no tokenizer. To add one, pass --tokenizer DIR{}.",
                          hub.empty() ? "" : " or --tokenizer hf://" + hub));
  }
  output.destination.open = [bytes = options.shard_bytes](
                                StagedOutput& staged, const std::vector<OutputTensor>& tensors) {
    return write_safetensors_folder(staged, tensors, bytes);
  };
  output.destination.write_companions = [files, text = format_json(config)](const Path& folder) {
    copy_files(files, folder);
    write_file(folder / kHfConfigFile, text);
  };
  return output;
}

}  // namespace tensorferry
