#pragma once

#include "base/dtype.h"
#include "base/notes.h"
#include "config/hf_config.h"
#include "model/architecture.h"

namespace tensorferry {

// config.json to an architecture and back, in the spellings of transformers 4 and 5.

// The language model's own config: the whole, or `text_config` of a multimodal one.
HfConfig text_config(const HfConfig& config);
// The same, with what transformers takes for the members that it leaves out.
HfConfig text_config_with_defaults(const HfConfig& config);

Architecture architecture_from_hf(const HfConfig& config);

// max_position_embeddings, or what transformers takes without it.
int64_t context_length(const HfConfig& config);

// Writes over `config`, whose other members stay. Refuses what the family's class cannot compute.
void write_hf_config(const Architecture& architecture, DType dtype, Json& config, Notes& notes);

// For the families:

std::string read_activation(const HfConfig& config, const std::string& key,
                            const std::string& otherwise);
Json whole_if_possible(double value);

}  // namespace tensorferry
