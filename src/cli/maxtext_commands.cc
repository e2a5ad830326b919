// MaxText's own converter command lines, taken as they are.

#include "base/error.h"
#include "cli/convert_command.h"
#include "config/loader/config_file.h"
#include "model/presets.h"
#include "storage/http/http.h"
#include "storage/hub/hub.h"
#include "storage/location.h"

namespace tensorferry {
namespace {

constexpr const char* kIgnored = "Accepted, and has no effect";

const std::vector<Option>& to_maxtext_flags() {
  static const std::vector<Option> flags = {
      {"--hf_model_path", "DIR", "A folder, URL or Hub name (default: the preset's on the Hub)"},
      {"--save_dtype", "TYPE", "The same as --dtype"},
      {"--lazy_load_tensors", "BOOL", kIgnored},
      {"--eager_load_method", "NAME", kIgnored},
      {"--revision", "NAME", "The branch, tag or commit of a Hub model"},
      {"--simulated_cpu_devices_count", "N", kIgnored}};
  return flags;
}

const std::vector<Option>& to_huggingface_flags() {
  static const std::vector<Option> flags = {
      {"--hf_model_path", "DIR", "The same as --tokenizer"},
      {"--override_model_architecture", "",
       "Accepted: config.json always has the checkpoint's sizes"},
      {"--nooverride_model_architecture", "", kIgnored}};
  return flags;
}

// MaxText also takes its flags as key=value.
Arguments with_bare_flags(Arguments arguments, const std::vector<Option>& flags) {
  for (const Option& flag : flags) {
    if (const Given value = take_setting(arguments.words, flag.name.substr(2)))
      arguments.values[flag.name] = *value;
  }
  return arguments;
}

std::string setting(const ModelRequest& request, const std::string& key) {
  return stated_text(request.file, request.overrides, key);
}

ConvertOptions shared_options(const Arguments& arguments, Target target, Notes& notes) {
  ConvertOptions options;
  options.target = target;
  options.request = checkpoint_request(convert_arguments(arguments), notes);
  options.into_existing_folder = true;
  std::string folder = setting(options.request, "base_output_directory");
  if (const std::string run = setting(options.request, "run_name");
      folder.empty() && !run.empty()) {
    folder = "tmp/" + run;
  }
  if (folder.empty()) fail("base_output_directory is missing. Set it to the folder to write.");
  options.destination = user_path(folder);
  // MaxText's converters leave a vision tower out unless they are told otherwise.
  const std::string multimodal = setting(options.request, "use_multimodal");
  options.request.overrides["use_multimodal"] = multimodal.empty() ? "false" : multimodal;
  // base.yml's float32 is a default, and says nothing of what this user wants.
  const std::string dtype = setting(options.request, "weight_dtype");
  if (!is_one_of(dtype, {"", "float32"})) options.request.overrides["weight_dtype"] = dtype;
  return options;
}

int convert_as_maxtext(const ConvertOptions& options, const Arguments& arguments, Notes& notes) {
  const ConvertArguments given = convert_arguments(arguments);
  return convert_and_print(with_output_options(options, given, notes), given,
                           arguments.has("--json"), notes);
}

int to_huggingface(const Arguments& given, Notes& notes) {
  const Arguments arguments = with_bare_flags(given, to_huggingface_flags());
  ConvertOptions options = shared_options(arguments, Target::kHf, notes);
  std::string source = setting(options.request, "load_parameters_path");
  if (source.empty()) source = setting(options.request, "load_full_state_path");
  if (source.empty()) {
    source = setting(options.request, "lora.lora_restore_path");
    options.target = Target::kPeft;
  }
  if (source.empty())
    fail("load_parameters_path is missing. Set it to the checkpoint, such as .../0/items.");
  options.source = user_path(source);
  const std::string tokenizer = arguments.text("--hf_model_path");
  if (tokenizer.empty() || (is_hub_name(tokenizer) && !is_present(tokenizer))) {
    options.hub_tokenizer = tokenizer;
  } else if (contains(tokenizer, "/") || tokenizer.starts_with('.') || is_folder(tokenizer)) {
    options.tokenizer = user_path(tokenizer);
  } else {
    notes.warn(fmt::format(
        "--hf_model_path {} is neither a folder nor a Hub name, so no tokenizer is taken from it.",
        tokenizer));
  }
  return convert_as_maxtext(options, arguments, notes);
}

Path import_source(const Arguments& arguments, const ModelRequest& request, Notes& notes) {
  std::string source = arguments.text("--hf_model_path");
  const bool is_named = !source.empty();
  if (!is_named) {
    const std::string model = setting(request, "model_name");
    if (!model.empty()) source = find_preset(model).hub;
    if (source.empty()) {
      fail("--hf_model_path is missing{}. Give a folder, a URL or a Hub name.",
           model.empty() ? "" : fmt::format(", and MaxText pairs {} with no Hub model", model));
    }
    notes.say(fmt::format("reading hf://{}, which MaxText pairs with {}.", source, model));
  }
  if (!is_named || (is_hub_name(source) && !is_present(source)))
    source = std::string(kHubScheme) + source;
  const std::string revision = arguments.text("--revision");
  if (source.starts_with(kHubScheme) && !revision.empty()) {
    if (!is_hub_name(source.substr(kHubScheme.size())) || contains(source, "@"))
      fail("--revision goes with a plain Hub name, not with {}. Leave it out.", source);
    source += "@" + url_encode(revision);
  }
  return user_path(source);
}

int to_maxtext(const Arguments& given, Notes& notes) {
  const Arguments arguments = with_bare_flags(given, to_maxtext_flags());
  ConvertOptions options = shared_options(arguments, Target::kMaxText, notes);
  options.source = import_source(arguments, options.request, notes);
  if (arguments.has("--save_dtype")) {
    options.request.overrides.erase("weight_dtype");
    set_dtype(arguments.text("--save_dtype"), "--save_dtype", options);
  }
  return convert_as_maxtext(options, arguments, notes);
}

}  // namespace

Command to_huggingface_command() {
  return {"to_huggingface",
          "Export, with MaxText's own command line",
          "tensorferry to_huggingface base.yml model_name=qwen3-4b load_parameters_path=P \\\n"
          "    base_output_directory=O weight_dtype=bfloat16",
          with_conversion_options(to_huggingface_flags()),
          true,
          to_huggingface,
          "Only the weights are exported, and optimizer state is left out.\n"
          "--compress, --tree and --devices are for to_maxtext alone."};
}

Command to_maxtext_command() {
  return {"to_maxtext",
          "Import, with MaxText's own command line",
          "tensorferry to_maxtext base.yml model_name=qwen3-4b base_output_directory=O \\\n"
          "    --hf_model_path=Qwen3-4B",
          with_conversion_options(to_maxtext_flags()),
          true,
          to_maxtext,
          "The output has the weights alone, so training starts with new optimizer state."};
}

}  // namespace tensorferry
