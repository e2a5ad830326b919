// The library's commands and the structs of their arguments. Results cross as JSON, which is their
// documented form.

#include "bindings/array.h"
#include "commands/config.h"
#include "commands/convert.h"
#include "commands/forward.h"
#include "commands/inspect.h"
#include "commands/listings.h"
#include "commands/secrets.h"
#include "commands/validate.h"
#include "report/render.h"
#include "validate/validate.h"

namespace tensorferry::python {
namespace {

void assign(Given& field, nb::handle value) { field = text_from(value); }
void assign(bool& field, nb::handle value) { field = nb::cast<bool>(value); }
void assign(Strings& field, nb::handle value) { field = texts_from(value); }
void assign(ProgressCallback& field, nb::handle value) { field = progress_from(value); }

// A switch reads back as a bool, and any other option as None, since settings may hold a token.
nb::object shown(bool value) { return nb::bool_(value); }
nb::object shown(const auto& /*value*/) { return nb::none(); }

// A struct of arguments as a Python class.
template <typename Arguments, typename... Base>
class Bound {
 public:
  Bound(nb::module_& module, const char* name) : class_(module, name) { class_.def(nb::init<>()); }

  template <typename Field>
  Bound& option(const char* name, Field Arguments::*field) {
    class_.def_prop_rw(
        name, [field](const Arguments& arguments) { return shown(arguments.*field); },
        [field](Arguments& arguments, nb::handle value) { assign(arguments.*field, value); });
    return *this;
  }

 private:
  nb::class_<Arguments, Base...> class_;
};

void define_arguments(nb::module_& module) {
  Bound<ModelArguments>(module, "ModelArguments")
      .option("model", &ModelArguments::model)
      .option("config", &ModelArguments::config)
      .option("settings", &ModelArguments::settings);
  Bound<CheckpointArguments, ModelArguments>(module, "CheckpointArguments")
      .option("path", &CheckpointArguments::path)
      .option("base", &CheckpointArguments::base)
      .option("step", &CheckpointArguments::step)
      .option("run_config", &CheckpointArguments::run_config);
  Bound<WeightsArguments, CheckpointArguments>(module, "WeightsArguments")
      .option("memory", &WeightsArguments::memory)
      .option("threads", &WeightsArguments::threads)
      .option("progress", &WeightsArguments::progress);
  Bound<ConfigArguments, ModelArguments>(module, "ConfigArguments")
      .option("trainer", &ConfigArguments::trainer)
      .option("devices", &ConfigArguments::devices)
      .option("maxtext_version", &ConfigArguments::maxtext_version)
      .option("origins", &ConfigArguments::origins)
      .option("report", &ConfigArguments::report)
      .option("open_remote", &ConfigArguments::open_remote);
  Bound<ConvertArguments, WeightsArguments>(module, "ConvertArguments")
      .option("destination", &ConvertArguments::destination)
      .option("to", &ConvertArguments::to)
      .option("dtype", &ConvertArguments::dtype)
      .option("tokenizer", &ConvertArguments::tokenizer)
      .option("shard_size", &ConvertArguments::shard_size)
      .option("tree", &ConvertArguments::tree)
      .option("maxtext_version", &ConvertArguments::maxtext_version)
      .option("devices", &ConvertArguments::devices)
      .option("average", &ConvertArguments::average)
      .option("quantize", &ConvertArguments::quantize)
      .option("unquantized_modules", &ConvertArguments::unquantized_modules)
      .option("train_state", &ConvertArguments::train_state)
      .option("part", &ConvertArguments::part)
      .option("commit", &ConvertArguments::commit)
      .option("compress", &ConvertArguments::compress)
      .option("force", &ConvertArguments::force)
      .option("dry_run", &ConvertArguments::dry_run);
  Bound<ReportArguments, WeightsArguments>(module, "ReportArguments")
      .option("reference", &ReportArguments::reference)
      .option("report", &ReportArguments::report);
  Bound<DiffArguments, ReportArguments>(module, "DiffArguments")
      .option("changes", &DiffArguments::changes);
  Bound<ValidateArguments, ReportArguments>(module, "ValidateArguments")
      .option("checks", &ValidateArguments::checks)
      .option("trigger", &ValidateArguments::trigger)
      .option("devices", &ValidateArguments::devices)
      .option("tokens", &ValidateArguments::tokens)
      .option("max_kl_div", &ValidateArguments::max_kl_div)
      .option("golden_logits", &ValidateArguments::golden_logits)
      .option("max_tokens", &ValidateArguments::max_tokens)
      .option("merge", &ValidateArguments::merge)
      .option("text", &ValidateArguments::text)
      .option("tokenizer", &ValidateArguments::tokenizer)
      .option("decode", &ValidateArguments::decode);
  Bound<LogitsArguments, WeightsArguments>(module, "LogitsArguments")
      .option("tokens", &LogitsArguments::tokens)
      .option("output", &LogitsArguments::output);
  Bound<GenerateArguments, WeightsArguments>(module, "GenerateArguments")
      .option("tokens", &GenerateArguments::tokens)
      .option("prompt", &GenerateArguments::prompt)
      .option("tokenizer", &GenerateArguments::tokenizer)
      .option("max_tokens", &GenerateArguments::max_tokens)
      .option("no_stop", &GenerateArguments::no_stop)
      .option("chat", &GenerateArguments::chat);
  Bound<PerplexityArguments, WeightsArguments>(module, "PerplexityArguments")
      .option("text", &PerplexityArguments::text)
      .option("tokens", &PerplexityArguments::tokens)
      .option("tokenizer", &PerplexityArguments::tokenizer)
      .option("context", &PerplexityArguments::context);
}

// A token among the settings belongs to the thread that does the work, so it is withheld there.
template <typename Arguments, typename Command>
auto call(Arguments arguments, const Command& command) {
  std::invoke_result_t<Command, const Arguments&, Notes&> result;
  run_with_notes([&](Notes& notes) {
    for (std::string& word : arguments.settings) withhold_token(word);
    result = command(arguments, notes);
  });
  return result;
}

template <typename Arguments>
void define_command(nb::module_& module, const char* name,
                    std::string (*command)(const Arguments&, Notes&)) {
  module.def(
      name, [command](const Arguments& arguments) { return to_python(call(arguments, command)); },
      nb::arg("arguments"));
}

nb::str list_models_as_json() {
  std::string text;
  run_with_notes([&](Notes& /*notes*/) { text = format_models_json(list_models()); });
  return to_python(text);
}

nb::str measure_one_part(const ValidateArguments& arguments, nb::handle part) {
  const auto command = [text = text_from(part)](const ValidateArguments& given, Notes& notes) {
    return measure_part(given, text, notes);
  };
  return to_python(call(arguments, command));
}

nb::object logits_as_array(const LogitsArguments& arguments) {
  const LogitsInMemory logits = call(arguments, compute_logits);
  return wrap_array(logits.values->data(), DType::kFloat32, logits.shape, logits.values);
}

void define_commands(nb::module_& module) {
  define_arguments(module);
  define_command<CheckpointArguments>(module, "inspect", [](const auto& given, Notes& notes) {
    return format_inspection_json(run_inspection(given, notes));
  });
  define_command<ModelArguments>(module, "blueprint", [](const auto& given, Notes& notes) {
    return format_blueprint_json(list_blueprint(given, notes));
  });
  define_command<ConfigArguments>(module, "show_config", [](const auto& given, Notes& notes) {
    return show_config(given, ConfigForm::kJson, notes);
  });
  define_command<ConfigArguments>(module, "check_config", [](const auto& given, Notes& notes) {
    return render_json(check_config(given, notes));
  });
  define_command<ConvertArguments>(module, "convert", [](const auto& given, Notes& notes) {
    const ConvertOptions options = convert_options(given, notes);
    return format_conversion_json(run_conversion(options, given.dry_run, notes), options,
                                  given.dry_run);
  });
  define_command<ValidateArguments>(module, "validate", [](const auto& given, Notes& notes) {
    return render_json(run_validation(given, notes));
  });
  define_command<DiffArguments>(module, "diff", [](const auto& given, Notes& notes) {
    return render_json(run_diff(given, notes));
  });
  define_command<GenerateArguments>(module, "generate", [](const auto& given, Notes& notes) {
    return format_generation_json(run_generation(given, notes));
  });
  define_command<PerplexityArguments>(module, "perplexity", [](const auto& given, Notes& notes) {
    return format_perplexity_json(run_perplexity(given, notes));
  });
  define_command<LogitsArguments>(module, "save_logits", [](const auto& given, Notes& notes) {
    return save_logits(given, notes).file.string();
  });
  module.def("logits", &logits_as_array, nb::arg("arguments"));
  module.def("models", &list_models_as_json);
  module.def("measure_part", &measure_one_part, nb::arg("arguments"), nb::arg("part"));
  module.def("check_names", [] { return to_python(join(check_names(), ",")); });
}

const Submodule kCommands("commands", define_commands);

}  // namespace
}  // namespace tensorferry::python
