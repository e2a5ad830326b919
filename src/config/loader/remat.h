#pragma once

#include "base/text.h"

namespace tensorferry {

class Config;

// The tensors that a setting can keep for the backward pass, in MaxText's order.
const Strings& selectable_tensors();
// The same, with any that a MaxText on disk adds. Every trainer has the one list.
Strings selectable_tensors(const Config& config);

Strings remat_policies();

// What the run's policy keeps, whether or not the model emits it.
struct Saved {
  Strings on_device;
  Strings offloaded;
};
Saved saved_tensors(const Config& config);

}  // namespace tensorferry
