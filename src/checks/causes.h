#pragma once

#include "checks/finding.h"
#include "models/identify.h"

// One wrong setting makes hundreds of tensors differ. These find the setting.
namespace tensorferry {

// Changes `expected` until it fits the tree as well as it can, with one finding for each change.
Settings fit_settings(const WeightTree& tree, const Settings& expected,
                      std::vector<Finding>& causes);

// The same for a Hugging Face folder and the members of its config.json.
Architecture fit_config(const KnownModel& known, std::vector<Finding>& causes);

// Whether a Hugging Face model has the family and the sizes of the MaxText model that was named.
void fit_named_model(const Architecture& actual, const Settings& named,
                     std::vector<Finding>& causes);

// What is left for the tensors themselves to answer for.
Mismatches mismatches_of(const WeightTree& tree, const Model& model);

// The finding for one such setting.
Finding wrong_setting(const std::string& key, const std::string& stated, const std::string& fitting,
                      const std::string& fix);

}  // namespace tensorferry
