#pragma once

#include "convert/train_state/saved_state.h"

namespace tensorferry {

// Gives every leaf the root, the suffix and the type that it has in another kind of tree. Tunix's
// trainers chain the optimizer behind the clipping of gradients if `clips_gradients`.
void spell_as(TreeKind kind, bool clips_gradients, SavedState& state);

}  // namespace tensorferry
