#include "convert/exported_model.h"

#include <algorithm>

#include "base/interrupt.h"
#include "base/json.h"
#include "convert/run_files.h"
#include "convert/source_model.h"
#include "identify/original.h"
#include "identify/padding.h"
#include "model/family.h"
#include "model/folds.h"
#include "model/hf_model.h"
#include "model/presets.h"
#include "model/vision.h"
#include "model_files/tokenizer_size.h"
#include "storage/hub/hub.h"
#include "storage/location.h"

namespace tensorferry {
namespace {

// What MaxText does not record: from the import, else from beside the tokenizer, else the preset.
Json starting_config(const Identity& known, const ConvertOptions& options, Notes& notes) {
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
  const bool is_same_model = member(theirs, "hidden_size") == known.model.architecture.embed;
  if (known.context_length) {
    config[kContextKey] = *known.context_length;
  } else if (is_same_model && theirs.contains(kContextKey)) {
    config[kContextKey] = theirs[kContextKey];
  } else {
    notes.warn(fmt::format(
        "nothing records the context length, so config.json gets {}. For the model's own, give its "
        "base with --base, or pass {}=N.",
        config.contains(kContextKey) ? fmt::format("{}={} from the preset {}", kContextKey,
                                                   config[kContextKey].dump(), known.model.name())
                                     : "no " + std::string(kContextKey),
        kContextKey));
  }
  return config;
}

void warn_of_longer_training(const Identity& known, const Json& config, Notes& notes) {
  const RunSettings* run = known.lineage.last_run();
  const std::string length = run != nullptr ? run->text("max_target_length") : "";
  const Json& context = member(config, kContextKey);
  if (!is_digits(length) || !context.is_number() || std::stod(length) <= context.get<double>())
    return;
  notes.warn(fmt::format(
      "the run trained on max_target_length={0}, but config.json gets {1}={2}. To serve inputs of "
      "that length, pass {1}={0}.",
      length, kContextKey, context.dump()));
}

// transformers casts every weight to the one type that config.json names.
DType main_dtype(const Plan& plan) {
  std::map<DType, int64_t> counts;
  for (const OutputTensor& output : plan.outputs)
    counts[output.dtype] += is_plain_float(output.dtype) ? element_count(output.shape) : 0;
  return std::max_element(counts.begin(), counts.end(),
                          [](const auto& a, const auto& b) { return a.second < b.second; })
      ->first;
}

// A run may have trained otherwise than the original's config.json says. Without that file, the
// tokenizer usually lies beside it.
void warn_of_other_config(const Identity& known, const ConvertOptions& options, Notes& notes) {
  const Path file = (known.config ? known.files : options.tokenizer) / kHfConfigFile;
  if (known.config ? !is_trained(known.lineage) : options.tokenizer.empty() || !is_file(file))
    return;
  try {
    const Architecture theirs = architecture_from_hf(HfConfig::read(file));
    if (theirs.family != known.model.architecture.family ||
        theirs.embed != known.model.architecture.embed)
      return;
    for (const Difference& difference : differences(known.model.architecture, theirs)) {
      notes.warn(fmt::format("the {} is exported as {}, from MaxText's settings, but is {} in {}.",
                             difference.label(), difference.first, difference.second,
                             file.string()));
    }
  } catch (const InputError&) {
    // A tokenizer may come from a model that we do not know.
  }
}

// Tokens may have been added in what the original had as padding.
void keep_rows_of_tokens(Identity& known, const ConvertOptions& options) {
  int64_t& vocab = known.model.architecture.vocab;
  const int64_t rows = known.model.form.vocab_rows;
  if (vocab == rows || options.tokenizer.empty()) return;
  const int64_t tokens =
      tokenizer_size(options.tokenizer).value_or(TokenizerSize{}).with_added_tokens;
  if (tokens <= vocab || tokens > rows) return;
  const Overrides& said = options.request.overrides;
  if (said.contains("vocab_size") && Settings().with(said).integer("vocab_size") < tokens) {
    fail("vocab_size={} would cut off tokens: the tokenizer in {} has {}. Raise the setting.",
         said.at("vocab_size"), options.tokenizer.string(), tokens);
  }
  vocab = tokens;
}

void note_what_differs(const Identity& known, const ConvertOptions& options, Notes& notes) {
  const Model& model = known.model;
  if (known.tree.side == Side::kHf) return;
  announce_folds(model, weights_of(model), notes);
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
  const auto explain = model.architecture.family->preset_disagreement;
  if (known.config || explain == nullptr) return;
  if (const std::string text = explain(model); !text.empty()) notes.warn(text);
}

// The weights are worth having without one, so a tokenizer that is out of reach is a warning.
ConvertOptions with_hub_tokenizer(ConvertOptions options, const KnownModel& known, Notes& notes) {
  if (!options.hub_tokenizer || !options.tokenizer.empty()) return options;
  std::string name = *options.hub_tokenizer;
  if (name.empty() && !has_tokenizer(files_to_carry(known, options)))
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

}  // namespace

Identity exported_source(ModelSource source, ConvertOptions& options, Notes& notes) {
  Identity known = checked_source(std::move(source), options, Side::kHf, notes);
  options = with_hub_tokenizer(with_run_tokenizer(options, known, notes), known, notes);
  if (!known.tree.is_tunix) find_vocabulary_padding(known);
  keep_rows_of_tokens(known, options);
  note_what_differs(known, options, notes);
  return known;
}

Json exported_config(const Identity& known, const ConvertOptions& options, const Plan& plan,
                     Notes& notes) {
  const Architecture& architecture = known.model.architecture;
  Json config = starting_config(known, options, notes);
  warn_of_longer_training(known, config, notes);
  write_hf_config(architecture, main_dtype(plan), config, notes);
  if (!architecture.vision) return config;
  const std::optional<HfConfig> original = published_config(known, options);
  Json whole = original && original->has("vision_config") ? original->json() : Json::object();
  write_hf_vision(architecture, config, whole);
  return whole;
}

std::optional<HfConfig> published_config(const KnownModel& known, const ConvertOptions& options) {
  const Path file = options.tokenizer / kHfConfigFile;
  if (known.config || options.tokenizer.empty() || !is_file(file)) return known.config;
  return HfConfig::read(file);
}

}  // namespace tensorferry
