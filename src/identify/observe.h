#pragma once

#include "model/presets.h"
#include "weight_tree/weight_tree.h"

// What a MaxText tree's names and shapes say about the settings it was saved with.
namespace tensorferry {

// Scanning, its axis and the fused projections, as far as the tree shows them.
Overrides observe_layout(const WeightTree& tree);

// The same for a tree of LoRA factors alone.
Overrides layout_of_factors(const WeightTree& tree);

// The sizes that differ from `settings`, which must have the tree's layout. Where tensors disagree
// the majority wins, so that one misshapen tensor is blamed itself.
Overrides observe_sizes(const WeightTree& tree, const Settings& settings);

// The same for one of Tunix's own models, which `observe_sizes` hands over.
Overrides observe_tunix_sizes(const WeightTree& tree, const Settings& settings);

// The settings that add tensors around the model: MTP layers, LoRA factors, positions.
Overrides observe_extras(const WeightTree& tree);

// Of those, the parts that are converted with the model: MTP layers and a vision tower.
Overrides observe_parts(const WeightTree& tree);

// Of those, the tower's. It is empty without a tower that is known.
Overrides observe_tower(const WeightTree& tree);

// Of a tree of either side.
Variant observe_variant(const WeightTree& tree);

// Why the tree's variant cannot be seen, in the rare case that it cannot.
std::string version_doubt(const WeightTree& tree, const Model& model);

// The model of these settings, in the tree's variant.
Model model_in(const WeightTree& tree, const Settings& settings);

// Whether MaxText would build exactly this tree.
bool fits(const WeightTree& tree, const Settings& settings);

// The presets that fit once `overrides` and the tree's layout are applied.
std::vector<const Preset*> fitting_presets(const WeightTree& tree, const Overrides& overrides);

// The settings of the family that comes closest to the tree, at the tree's own sizes.
Settings closest_settings(const WeightTree& tree);

}  // namespace tensorferry
