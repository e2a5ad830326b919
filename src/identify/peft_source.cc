#include "identify/peft_source.h"

#include "base/error.h"
#include "formats/safetensors/reader.h"
#include "lora/peft_adapter.h"
#include "model_files/remote_code.h"
#include "storage/hub/hub.h"
#include "storage/location.h"

namespace tensorferry {
namespace {

std::string named_base(const WeightTree& adapter, const ModelRequest& request) {
  const std::string named =
      read_peft_config(adapter.checkpoint, request)->file().text("base_model_name_or_path");
  // A link's query may hold a token, and this path is named aloud.
  return named.substr(0, named.find('?'));
}

Path base_of_peft(const WeightTree& adapter, const ModelRequest& request, Notes& notes) {
  const std::string named = named_base(adapter, request);
  const Path& path = adapter.checkpoint.path;
  if (!request.base.empty()) return base_of({}, adapter, request, notes);
  // A relative path is from wherever PEFT ran, so it is tried only on request.
  const bool is_here = request.takes_base_from_run && !named.empty() && !contains(named, "://") &&
                       is_folder(Path(named));
  if (is_here || is_within_reach(named, path)) {
    notes.say(fmt::format("reading {}, which the adapter names as its base.", named));
    return user_path(named);
  }
  if (named.empty() && request.takes_base_from_run) {
    fail("--base run needs base_model_name_or_path, and {} has none. Give the base's path.",
         path.string());
  }
  if (named.empty()) return {};
  const std::string text = fmt::format(
      "the adapter names {} as its base, which is not on this disk. Give its place with --base{}.",
      named, is_hub_name(named) ? ", such as --base hf://" + named : "");
  if (request.takes_base_from_run) fail("{}", text);
  notes.say(text);
  return {};
}

// Shapes cannot tell a model from another of its size, so the user hears what the adapter says.
void note_other_base(const std::string& named, const Path& base, Notes& notes) {
  if (named.empty() || Path(named).filename() == base.filename()) return;
  const Path config = Path(named) / kHfConfigFile;
  if (is_within_reach(config, base) &&
      HfConfig::read(user_path(config)).has("quantization_config")) {
    notes.warn(fmt::format(
        "the adapter was trained on quantised base weights (QLoRA), those of {}. On another base "
        "it gives other results than the trained model did.",
        named));
  } else {
    notes.say(fmt::format("the adapter calls its base {}.", named));
  }
}

}  // namespace

bool has_peft_adapter(const ModelSource& source) {
  return is_peft_adapter((source.adapter ? *source.adapter : source.tree).checkpoint);
}

bool is_adapter_alone(const WeightTree& tree) {
  return has_only_lora_factors(tree) || is_peft_adapter(tree.checkpoint);
}

bool names_peft_adapter(const std::string& path) {
  return !path.empty() &&
         (Path(path).filename() == kAdapterFile || is_peft_folder(user_path(path)));
}

ModelSource source_of_peft(WeightTree adapter, ModelRequest request, JoinBase join, Notes& notes) {
  if (!adapter_path(request).empty()) {
    fail("{} is itself an adapter. Leave lora.lora_restore_path out, or give the plain base.",
         adapter.checkpoint.path.string());
  }
  const Path base = base_of_peft(adapter, request, notes);
  if (base.empty() || join == JoinBase::kNever ||
      (join == JoinBase::kIfGiven && !request.has_base())) {
    return {std::move(adapter), std::move(request), {.base = base}};
  }
  return with_peft_adapter(open_step(base, std::nullopt, notes), std::move(adapter), request,
                           notes);
}

ModelSource with_peft_adapter(WeightTree base, WeightTree adapter, const ModelRequest& request,
                              Notes& notes) {
  const Path path = base.checkpoint.path;
  if (has_lora_factors(base) || is_peft_adapter(base.checkpoint))
    fail("the base {} has LoRA factors of its own. Give the plain model.", path.string());
  note_other_base(named_base(adapter, request), path, notes);
  ModelRequest about_base = without_lora(request);
  if (adapter_path(request).empty()) {
    about_base.base.clear();
    about_base.takes_base_from_run = false;
  }
  ModelSource source = source_of(std::move(base), about_base, JoinBase::kNever, notes);
  source.request = request;
  // So that no output replaces it.
  for (const Path& file : adapter.checkpoint.sources())
    source.tree.checkpoint.files.push_back(file);
  source.adapter = std::move(adapter);
  return source;
}

Path tokenizer_folder(const KnownModel& known) {
  for (const Path& file : known.tree.checkpoint.files) {
    if (file.filename() == kAdapterFile && has_tokenizer(companion_files(file.parent_path())))
      return file.parent_path();
  }
  return known.files;
}

FileSet files_with_tokenizer(const KnownModel& known, const Path& folder) {
  FileSet own = is_folder(known.files) ? companion_files(known.files) : FileSet{};
  if (folder == known.files) return own;
  // Files of two tokenizers must not mix.
  FileSet files = companion_files(folder);
  files.insert(own.extract(kGenerationFile));
  if (own.empty()) return files;
  for (const auto& [name, path] : model_code(known.files)) files[name] = path;
  return files;
}

}  // namespace tensorferry
