#include "commands/arguments.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "config/loader/config_file.h"
#include "config/settings/schema.h"
#include "model/presets.h"
#include "storage/read_ahead.h"

namespace tensorferry {

ModelRequest model_request(const ModelArguments& arguments, Notes& notes) {
  Overrides overrides = parse_overrides(arguments.settings);
  if (const Given& model = arguments.model) {
    const std::string& name = overrides.emplace("model_name", *model).first->second;
    if (lowercase(name) != lowercase(*model))
      fail("--model {} contradicts model_name={}. Give one.", *model, name);
  }
  ModelRequest request{.config_file = arguments.config.value_or("")};
  StatedSettings stated = read_stated_settings(request.config_file, overrides, notes);
  request.file = std::move(stated.file);
  request.overrides = std::move(stated.overrides);
  if (const std::string caveat = caveat_of(request.name()); !caveat.empty()) notes.warn(caveat);
  notes.flush();
  return request;
}

ModelRequest checkpoint_request(const CheckpointArguments& arguments, Notes& notes) {
  ModelRequest request = model_request(arguments, notes);
  if (arguments.base) request.set_base(*arguments.base);
  if (arguments.run_config) request.set_run_config(*arguments.run_config);
  if (const Given& step = arguments.step) {
    if (!is_digits(*step) || step->size() > 18)
      fail("--step must be a step's number, not '{}'.", *step);
    request.step = std::stoll(*step);
  }
  return request;
}

Resources resources_of(const WeightsArguments& arguments) {
  Resources resources{.progress = arguments.progress};
  if (arguments.memory) resources.memory = parse_bytes(*arguments.memory, "--memory");
  if (resources.memory < kKiB)
    fail("--memory {} is that many bytes. Give a unit, as in 512MiB.", *arguments.memory);
  set_read_ahead_budget(resources.memory);
  constexpr int64_t kMaxThreads = 1024;
  const int64_t threads = parse_count(arguments.threads, "--threads").value_or(resources.threads);
  resources.threads = static_cast<int>(std::min(threads, kMaxThreads));
  return resources;
}

std::optional<int64_t> parse_count(const Given& text, std::string_view option) {
  if (!text) return std::nullopt;
  const double number = python_number(*text).value_or(0);
  if (!(number >= 1 && number < 1e9) || number != std::floor(number))
    fail("{} must be a whole number above 0, not '{}'.", option, *text);
  return static_cast<int64_t>(number);
}

// N/N is 0/N, so that parts may be counted from 0, as job arrays do, or from 1.
WorkShare parse_share(const Given& part, bool commits) {
  constexpr size_t kMaxDigits = 6;
  if (commits && part) fail("--commit follows the parts, as a run of its own. Give it or --part.");
  if (commits) return {WorkShare::Role::kCommit};
  if (!part) return {};
  const Strings numbers = split(*part, '/');
  const auto is_count = [](const std::string& text) {
    return is_digits(text) && text.size() <= kMaxDigits;
  };
  if (numbers.size() != 2 || !is_count(numbers[0]) || !is_count(numbers[1]) ||
      std::stoll(numbers[1]) == 0 || std::stoll(numbers[0]) > std::stoll(numbers[1])) {
    fail("--part must be I/N, as in 3/8, with I from 0 to N-1 or from 1 to N, not '{}'.", *part);
  }
  const int64_t parts = std::stoll(numbers[1]);
  return {WorkShare::Role::kPart, std::stoll(numbers[0]) % parts, parts};
}

Given take_setting(Strings& words, const std::string& key) {
  Given value;
  std::erase_if(words, [&](const std::string& word) {
    if (word.starts_with(key + "=")) value = word.substr(key.size() + 1);
    return word.starts_with(key + "=");
  });
  return value;
}

}  // namespace tensorferry
