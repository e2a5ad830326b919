#pragma once

// This folder holds each command as a call of the library, for the command line and Python alike.
// A front end fills in the command's arguments and shows the result. Everything between, from the
// checks of the options to the saved reports and the JSON of the result, happens here.

#include <optional>
#include <string>

#include "base/notes.h"
#include "base/resources.h"
#include "weight_tree/model_request.h"

namespace tensorferry {

// A value as the user gave it, or nothing if it was left out. The library checks it, so that both
// front ends accept the same values and refuse the rest in the same words.
using Given = std::optional<std::string>;

// What every command that takes MaxText's settings is given.
struct ModelArguments {
  Given model;
  Given config;      // A MaxText .yml.
  Strings settings;  // `key=value` words.
};

// The same for a command that opens a checkpoint.
struct CheckpointArguments : ModelArguments {
  Given path;
  Given base;
  Given step;
  Given run_config;
};

// The same for a command that reads its weights.
struct WeightsArguments : CheckpointArguments {
  Given memory;
  Given threads;
  ProgressCallback progress;
};

ModelRequest model_request(const ModelArguments& arguments, Notes& notes);
// Also --base, --step and --run-config.
ModelRequest checkpoint_request(const CheckpointArguments& arguments, Notes& notes);
Resources resources_of(const WeightsArguments& arguments);

// A whole number above 0. `option` names it in errors.
std::optional<int64_t> parse_count(const Given& text, std::string_view option);
// --part I/N and --commit.
WorkShare parse_share(const Given& part, bool commits);

// Takes `key=value` out of the words, and returns its value.
Given take_setting(Strings& words, const std::string& key);

}  // namespace tensorferry
