#pragma once

#include "identify/discrepancy.h"
#include "report/finding.h"
#include "weight_tree/known_model.h"

// One wrong setting makes hundreds of tensors differ. These find the setting.
namespace tensorferry {

// Changes the members of a Hugging Face folder's config.json until they fit its tensors as well as
// they can, with one finding for each change.
Architecture fit_config(const KnownModel& known, std::vector<Finding>& causes);

// What is left for the tensors themselves to answer for.
Mismatches mismatches_of(const WeightTree& tree, const Model& model);

Finding finding_of(const Discrepancy& discrepancy);

// The finding for one such setting.
Finding wrong_setting(const std::string& key, const std::string& stated, const std::string& fitting,
                      const std::string& fix);

}  // namespace tensorferry
