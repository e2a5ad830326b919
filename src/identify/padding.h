#pragma once

#include "weight_tree/known_model.h"

namespace tensorferry {

// MaxText pads some families' embeddings. Where neither a record nor a preset gives the real
// vocabulary, rows of zeros at the end are taken for that padding. Reads the embedding's last
// chunks.
void find_vocabulary_padding(KnownModel& known);

}  // namespace tensorferry
