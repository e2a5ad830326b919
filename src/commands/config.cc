#include "commands/config.h"

#include <set>

#include "config/settings/builtin.h"
#include "config/settings/value.h"
#include "identify/version_evidence.h"
#include "model/presets.h"
#include "report/render.h"
#include "run_check/planned_run.h"
#include "storage/location.h"

namespace tensorferry {
namespace {

ConfigRequest stated_request(const ConfigArguments& arguments) {
  ConfigRequest request{.file = arguments.config.value_or(""),
                        .words = arguments.settings,
                        .environment = process_environment()};
  Strings& words = request.words;
  if (arguments.trainer) request.trainer = parse_trainer(*arguments.trainer);
  if (!arguments.model) return request;
  const std::string model = "model_name=" + spelled_model_name(*arguments.model);
  for (const std::string& word : words) {
    if (word.starts_with("model_name=") && lowercase(word) != lowercase(model))
      fail("--model {} contradicts {}. Give one.", *arguments.model, word);
  }
  // A word of the user's comes later and wins, since it is what MaxText will be given.
  words.insert(words.begin(), model);
  return request;
}

ConfigRequest config_request(const ConfigArguments& arguments, Notes& notes) {
  ConfigRequest request = stated_request(arguments);
  std::optional<MaxTextVersion> flag;
  if (arguments.maxtext_version)
    flag = parse_maxtext_version(*arguments.maxtext_version, "--maxtext-version");
  request.version = version_of_run(flag, request, notes);
  return request;
}

void refuse_violations(const Config& config) {
  Strings lines;
  for (const Violation& violation : broken_constraints(config))
    lines.push_back(fmt::format("{}. {}", violation.message, violation.fix));
  if (!lines.empty()) fail("{}", join(lines, "\n"));
}

std::string format_config(const Config& config, bool as_json, bool with_origins) {
  Json object = Json::object();
  std::string text;
  for (const std::string& key : config.values.own_keys()) {
    const Json value = is_secret(key) && is_truthy(config[key]) ? Json("(hidden)") : config[key];
    const std::string& origin = config.origins.at(key);
    if (as_json) {
      object[key] = with_origins ? Json{{"value", value}, {"origin", origin}} : value;
    } else {
      text += fmt::format("{}: {}{}\n", key, spell(value), with_origins ? "  # " + origin : "");
    }
  }
  return hide_tokens(as_json ? format_json(object) : text);
}

void refuse_option(bool is_given, std::string_view option, std::string_view action) {
  if (is_given) fail("{} does not apply to `config {}`. Leave it out.", option, action);
}

}  // namespace

std::string show_config(const ConfigArguments& arguments, ConfigForm form, Notes& notes) {
  refuse_option(arguments.report.has_value(), "--report", "show");
  refuse_option(arguments.open_remote, "--open-remote", "show");
  const ConfigRequest request = config_request(arguments, notes);
  const Config config = resolve(request, parse_count(arguments.devices, "--devices"), notes);
  refuse_violations(config);
  return format_config(config, form == ConfigForm::kJson, arguments.origins);
}

Report check_config(const ConfigArguments& arguments, Notes& notes) {
  refuse_option(arguments.origins, "--origins", "check");
  const ConfigRequest request = config_request(arguments, notes);
  for (const std::string& word : std::set(request.words.begin(), request.words.end())) {
    const std::string caveat =
        word.starts_with("model_name=") ? caveat_of(word.substr(word.find('=') + 1)) : "";
    if (!caveat.empty()) notes.warn(caveat);
  }
  Report report =
      check_run(request, parse_count(arguments.devices, "--devices"), arguments.open_remote, notes);
  if (arguments.report) save_report(report, user_path(*arguments.report));
  return report;
}

}  // namespace tensorferry
