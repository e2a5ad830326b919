#pragma once

#include "config/settings/maxtext_version.h"

namespace tensorferry {

class Config;

// The tensors that a setting can keep for the backward pass, in MaxText's order.
Strings selectable_tensors(MaxTextVersion version);
// The same, with any that a MaxText on disk adds. Every trainer has the one list.
Strings selectable_tensors(const Config& config);

Strings remat_policies();

// Whether nothing is recomputed. Before 0.2.7, remat_policy=none recomputed everything.
bool is_remat_off(const Config& config);

// What the run's policy keeps, whether or not the model emits it.
struct Saved {
  Strings on_device;
  Strings offloaded;
};
Saved saved_tensors(const Config& config);

}  // namespace tensorferry
