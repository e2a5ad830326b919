#pragma once

#include "config/hf_config.h"
#include "weight_tree/weight_tree.h"

// Gemma 3's vision tower and projector: their weights, and their sizes on both sides.
namespace tensorferry {

void add_siglip(WeightList& weights);

// From the whole config.json, not its text_config.
VisionTower read_hf_siglip(const HfConfig& config);
// Makes `whole` the config.json of the tower and the text model together. Its other members stay.
void write_hf_siglip(const VisionTower& tower, Json text, Json& whole);

VisionTower read_maxtext_siglip(const Settings& settings);
Overrides siglip_settings(const VisionTower& tower);
// What a MaxText tree's shapes say. Empty if it has no such tower.
Overrides observe_siglip(const WeightTree& tree);

// A tensor's name in the multimodal model's files. transformers 4 nests the tower once more.
std::string multimodal_name(const std::string& name, bool for_transformers4);

}  // namespace tensorferry
