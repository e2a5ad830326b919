#pragma once

#include "lora/adapter.h"

namespace tensorferry {

// A PEFT adapter may have been trained with a larger vocabulary, or with the embedding and the head
// no longer tied. This changes the base's model to match. It returns the weights
// that the adapter replaces, and leaves in `adapter` the factors that are still to be added.
std::vector<Replacement> fit_base_to_peft(KnownModel& known, Adapter& adapter, Notes& notes);

}  // namespace tensorferry
