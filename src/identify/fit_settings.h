#pragma once

#include "identify/discrepancy.h"
#include "identify/origins.h"
#include "weight_tree/known_model.h"

// Holds settings against a tree's shapes. One wrong setting makes hundreds of tensors differ, so
// these find the setting.
namespace tensorferry {

// Changes `expected` until it fits the tree as well as it can, with a discrepancy for each change.
Settings fit_settings(const WeightTree& tree, const Settings& expected,
                      std::vector<Discrepancy>& found);

// The sizes that were only assumed, and that the tree has otherwise. Refuses those that would make
// it another preset.
Overrides adopted_sizes(const WeightTree& tree, const TracedSettings& traced, Notes& notes);

// Why the tree cannot have been saved under these settings. Empty if it can. Refuses settings that
// make no model.
std::string contradiction(const WeightTree& tree, const Settings& settings,
                          const Strings& ignored = {});

// Whether a Hugging Face model has the family and the sizes of the MaxText model that was named.
void fit_named_model(const Architecture& actual, const Settings& named,
                     std::vector<Discrepancy>& found);

Discrepancy wrong_model(const std::string& expected, const std::string& message,
                        const std::string& fix);
Discrepancy setting_discrepancy(const std::string& key, const std::string& stated,
                                const std::string& fitting, const std::string& fix);

}  // namespace tensorferry
