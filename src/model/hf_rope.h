#pragma once

#include "config/hf_config.h"
#include "model/property.h"

namespace tensorferry {

// What config.json says of RoPE, to a `Rope` and back.

inline constexpr const char* kFullLayers = "full_attention";
inline constexpr const char* kSlidingLayers = "sliding_attention";

// The keys of transformers 4, and the base when nothing gives one.
struct RopeSpelling {
  std::string base_key;
  std::string scaling_key;
  double default_base = 0;
};

// `parameters` is rope_parameters, or its entry for one layer type.
Rope read_hf_rope(const HfConfig& config, const HfConfig& parameters, const RopeSpelling& old);
double read_partial_rotary_factor(const HfConfig& config, const HfConfig& parameters);

Json rope_parameters(const Rope& rope);
// In the spellings of both versions of transformers.
void write_hf_rope(const Rope& rope, Json& config);

// rope_scaling takes the place of rope_parameters. Refuses a config that loses a setting that way.
void refuse_shadowed_rope(const HfConfig& config, const Architecture& architecture);

// Where transformers 4, which knows no rope_parameters, reads the model otherwise. Its view is
// first.
std::vector<Difference> misread_by_transformers4(const HfConfig& config);

}  // namespace tensorferry
