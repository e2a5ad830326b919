#pragma once

#include "convert/train_state/state_plan.h"
#include "model/model.h"

// A model's variables that are no weights: random streams, and FP8 training's statistics. A scanned
// model stacks them on their first axes.
namespace tensorferry {

// Whether any layer lies elsewhere in the two trees. The scan axis does not count.
bool moves_layers(const Model& source, const Model& target);

// Puts each where `target` has it. Tunix restores only a tree with exactly the model's streams, so
// if `is_for_tunix`, a layout is refused for which their places are not known.
void add_moved_variables(const std::vector<const StateLeaf*>& variables, const Model& source,
                         const Model& target, bool is_for_tunix, StatePlan& state);

}  // namespace tensorferry
