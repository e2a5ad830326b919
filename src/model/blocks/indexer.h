#pragma once

#include "config/hf_config.h"
#include "model/module.h"

namespace tensorferry {

// The indexer of DeepSeek's sparse attention: its weights and its sizes on both sides.

// That of a layer with latent attention, in the attention's module. MaxText `keeps_unused` weights
// for a layer that shares another's selection where they must fill a stack.
void add_indexer(const Module& attention, const LayerSpec& spec, bool keeps_unused);

std::vector<ModelKey> indexer_size_keys();
// These read and write the sizes alone.
Indexer read_maxtext_indexer(const ModelSettings& settings);
void write_maxtext_indexer(const Indexer& indexer, SettingsWriter& out);
Indexer read_hf_indexer(const HfConfig& config);
void write_hf_indexer(const Indexer& indexer, Json& config);

// Gives each layer this indexer. One that `is_full` denies shares that of the last full layer.
void use_indexer(const Indexer& indexer, const std::vector<bool>& is_full,
                 Architecture& architecture);
// What a list such as indexer_types says for each layer.
std::vector<bool> read_indexer_types(const HfConfig& config, const std::string& key, int64_t depth);
void write_indexer_types(const Architecture& architecture, Json& config);

}  // namespace tensorferry
