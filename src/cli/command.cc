#include "cli/command.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "cli/console.h"
#include "config/loader/config_file.h"
#include "config/settings/schema.h"
#include "storage/read_ahead.h"

namespace tensorferry {

int64_t Arguments::count(const std::string& name, int64_t otherwise) const {
  if (!has(name)) return otherwise;
  const double number = python_number(text(name)).value_or(0);
  if (!(number >= 1 && number < 1e9) || number != std::floor(number))
    fail("{} must be a whole number above 0, not '{}'.", name, text(name));
  return static_cast<int64_t>(number);
}

void Arguments::take_word(const std::string& key, const std::string& option) {
  std::erase_if(words, [&](const std::string& word) {
    if (word.starts_with(key + "=")) values[option] = word.substr(key.size() + 1);
    return word.starts_with(key + "=");
  });
}

Resources Arguments::resources() const {
  Resources resources;
  if (has("--memory")) resources.memory = parse_bytes(text("--memory"), "--memory");
  if (resources.memory < kKiB) {
    fail("--memory {} is that many bytes. Give a unit, as in 512MiB.", text("--memory"));
  }
  set_read_ahead_budget(resources.memory);
  constexpr int64_t kMaxThreads = 1024;
  resources.threads =
      static_cast<int>(std::min(count("--threads", resources.threads), kMaxThreads));
  resources.progress = terminal_progress();
  return resources;
}

ModelRequest Arguments::request() const {
  ModelRequest request;
  Strings settings = words;
  Path file;
  if (!words.empty() && names_config_file(words[0])) {
    file = words[0];
    settings.erase(settings.begin());
  }
  request.overrides = parse_overrides(settings);
  if (has("--model")) {
    const std::string& name =
        request.overrides.emplace("model_name", text("--model")).first->second;
    if (lowercase(name) != lowercase(text("--model"))) {
      fail("--model {} contradicts model_name={}. Give one.", text("--model"), name);
    }
  }
  Notes notes;
  StatedSettings stated = read_stated_settings(file, request.overrides, notes);
  print_notes(notes);
  request.file = std::move(stated.file);
  request.overrides = std::move(stated.overrides);
  request.config_file = file;
  if (has("--base")) request.set_base(text("--base"));
  if (has("--run-config")) request.set_run_config(text("--run-config"));
  if (has("--step")) {
    const std::string step = text("--step");
    if (!is_digits(step) || step.size() > 18)
      fail("--step must be a step's number, not '{}'.", step);
    request.step = std::stoll(step);
  }
  return request;
}

Option memory_option() { return {"--memory", "SIZE", "Working memory (default 1GiB)"}; }
Option threads_option() { return {"--threads", "N", "Threads (default: all available cores)"}; }
Option model_option() {
  return {"--model", "NAME", "MaxText's model_name; see `tensorferry models`"};
}
Option json_option() { return {"--json", "", "Print JSON"}; }
Option dtype_option() {
  return {"--dtype",
          "TYPE",
          "Cast floats to float32, bfloat16 or float16 (default: keep)",
          {"float32", "bfloat16", "float16"}};
}

std::vector<Option> with_run_options(std::vector<Option> options) {
  options.insert(
      options.end(),
      {{"--base", "PATH",
        "The model that it was trained from, or `run` for the one that the run names"},
       {"--step", "N", "The step of a run to read (default: the latest finished one)"},
       {"--run-config", "FILE",
        "The run's event file or config.yml (default: found beside the checkpoint), or `none`"}});
  return options;
}

}  // namespace tensorferry
