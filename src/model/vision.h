#pragma once

#include <functional>

#include "base/shape.h"
#include "model/family.h"

namespace tensorferry {

// All that sets one kind of vision tower apart. A tower is never scanned.
struct VisionTower {
  // A size that is one setting and one member of vision_config.
  struct Size {
    int64_t VisionSpec::*member;
    ModelKey maxtext;
    const char* hf;
    int64_t hf_default;
  };

  // The size of one axis of a MaxText tensor, or 0 if there is no such tensor or axis.
  using ExtentOf = std::function<int64_t(const std::string& tensor, size_t axis)>;

  std::vector<Size> sizes;
  int64_t default_rope_theta = 0;  // transformers' own. It is 0 for a tower without RoPE.
  void (*describe)(const Module&, const VisionSpec&) = nullptr;
  // What a MaxText tree's shapes say. The hidden size is 0 if it has no such tower.
  VisionSpec (*observe)(const ExtentOf&) = nullptr;

  // These add what `sizes` cannot say, and may be null. `read_hf` returns false for a tower that
  // MaxText cannot build.
  void (*read_maxtext)(const ModelSettings&, VisionSpec&) = nullptr;
  void (*write_maxtext)(const VisionSpec&, SettingsWriter&) = nullptr;
  bool (*read_hf)(const HfConfig&, VisionSpec&) = nullptr;
  void (*write_hf)(const VisionSpec&, Json&) = nullptr;
  // The settings that change what it computes, and that no shape shows.
  std::vector<ModelKey> behaviour_keys;

  // A tensor's name in the multimodal model's files. By default, as transformers 5 nests modules.
  std::string (*multimodal_name)(const std::string& name, bool for_transformers4) = nullptr;
};

// Whether a tensor of either side belongs to a vision or an audio tower.
bool is_tower(const std::string& name);

VisionSpec read_maxtext_vision(const VisionTower& tower, const ModelSettings& settings);
void write_maxtext_vision(const VisionTower& tower, const VisionSpec& spec, SettingsWriter& out);

// From the whole config.json, not its text_config. Nothing if MaxText cannot build that tower.
std::optional<VisionSpec> read_hf_vision(const Family& family, const HfConfig& config);
// Makes `whole` the config.json of the tower and the text model together. Its other members stay.
void write_hf_vision(const Architecture& architecture, Json text, Json& whole);

// The settings that a MaxText tree's shapes give its tower. Empty if it has none that is known.
Overrides observe_vision(const VisionTower::ExtentOf& extent_of);

// A tensor's name in the files of a model that has a tower.
std::string multimodal_name(const Family& family, const std::string& name,
                            bool for_transformers4 = false);

}  // namespace tensorferry
