#pragma once

#include "base/notes.h"
#include "model/weights.h"

// MaxText keeps some constants inside its weights, which an export takes out again.
namespace tensorferry {

// Whether the final norm must take over MaxText's division of tied logits.
bool folds_logit_scale(const Model& model);

// Whether MaxText keeps the scale of the attention scores inside the queries.
bool folds_query_scale(const Model& model);

// Says what arithmetic turns these weights into Hugging Face's.
void announce_folds(const Model& model, const std::vector<Weight>& weights, Notes& notes);

}  // namespace tensorferry
