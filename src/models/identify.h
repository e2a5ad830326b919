#pragma once

#include <optional>

#include "config/hf_config.h"
#include "models/presets.h"
#include "models/weight_tree.h"

namespace tensorferry {

// What the user said about the model.
struct ModelRequest {
  Overrides overrides;  // `key=value` arguments, with the model's name as model_name.
  Overrides file;       // A MaxText .yml, which the preset beats.

  std::string name() const;
  // Whether a switch or a count that is off by default is stated to be off.
  bool turns_off(const std::string& key) const;
  // `weight_dtype` is MaxText's way to say --dtype. Refuses two that differ.
  std::optional<DType> dtype_with(std::optional<DType> given) const;
  // What was said that tensorferry reads, without the name and the layout.
  Overrides model_settings() const;
};

// A checkpoint and the model that it is.
struct KnownModel {
  WeightTree tree;
  Model model;
  // False where the shapes give the family and sizes, but not which model it is.
  bool is_identified = true;
  std::optional<HfConfig> config;  // Its own, or the one recorded at import.
  Path files;                      // The folder of that config and the tokenizer, if any.
  std::optional<Tensor> tied_head_copy;
};

enum class Certainty : uint8_t {
  kBehaviour,  // The rotary base and its like must be known.
  kShapes,     // Family and sizes are enough, as for a rescan.
};

// Finds the model from the record, the request, or else the shapes. The tree's layout is detected.
// The tensors are not yet checked against the model.
KnownModel identify_maxtext(WeightTree tree, const ModelRequest& request, Certainty certainty,
                            Notes& notes);

// Reads config.json. Of the model, only the architecture means anything.
KnownModel identify_hf(WeightTree tree);
// Reads both copies, if the tied head is stored twice.
bool is_tied_copy_equal(const KnownModel& known);

// Refuses a tensor that is unknown, missing, misshapen or not floating point.
void require_exact_tensors(const KnownModel& known);

// The preset that `named` names, between a user's .yml and the overrides in `named`.
Settings settings_of(const Overrides& named, const Overrides& file = {});

// Whether the presets, which have equal shapes, also compute the same.
bool behave_alike(const std::vector<const Preset*>& fitting, const Overrides& given);

// model_name and the settings that differ from its preset.
Overrides differences_from_preset(const Settings& settings);

}  // namespace tensorferry
