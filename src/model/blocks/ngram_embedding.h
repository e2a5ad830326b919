#pragma once

#include "base/shape.h"
#include "config/hf_config.h"
#include "model/module.h"

namespace tensorferry {

// Qwen3.8-Flash-Next's embedding of n-grams: its weights, its hashes, and its settings on both
// sides.

// Scanned, it lies outside the layers.
void add_ngram_embedding(const Module& root);

// What turns the last tokens into a row for each head. transformers saves these beside the table.
struct NgramHashes {
  Shape multipliers;  // For the token itself, the one before, and so on.
  Shape sizes;        // This and the next are the rows that each head has.
  Shape offsets;
};
NgramHashes ngram_hashes(const Architecture& architecture);

void read_maxtext_ngram_embedding(const ModelSettings& settings, Architecture& architecture);
void write_maxtext_ngram_embedding(const Architecture& architecture, SettingsWriter& out);
void read_hf_ngram_embedding(const HfConfig& config, Architecture& architecture);
void write_hf_ngram_embedding(const Architecture& architecture, Json& config);

}  // namespace tensorferry
