#pragma once

#include "base/dtype.h"
#include "base/notes.h"
#include "config/hf_config.h"
#include "model/architecture.h"

// config.json to an architecture and back, in the spellings of transformers 4 and 5.
namespace tensorferry {

// The language model's own config: the whole, or `text_config` of a multimodal one.
HfConfig text_config(const HfConfig& config);
Architecture architecture_from_hf(const HfConfig& config);
// max_position_embeddings, or what transformers takes without it.
int64_t context_length(const HfConfig& config);

// Writes over `config`, whose other members stay. Refuses what the family's class cannot compute.
void write_hf_config(const Architecture& architecture, DType dtype, Json& config, Notes& notes);

// For the families:

// The keys of transformers 4, and the base when nothing gives one.
struct RopeSpelling {
  std::string base_key;
  std::string scaling_key;
  double default_base = 0;
};
Rope read_hf_rope(const HfConfig& config, const HfConfig& parameters, const RopeSpelling& old);
// `config` has the family's defaults.
double default_rope_theta(const HfConfig& config);
Json rope_parameters(const Rope& rope);
std::string read_activation(const HfConfig& config, const std::string& key,
                            const std::string& otherwise);
// Where the config lists its layers' kinds, that list decides the windows.
void read_layer_types(const HfConfig& config, Architecture& architecture);
void write_layer_types(const Architecture& architecture, Json& config);
// The layers' kinds, and the window's size.
void write_windows(const Architecture& architecture, Json& config);
double read_rotated_share(const HfConfig& config);
Json whole_if_possible(double value);

}  // namespace tensorferry
