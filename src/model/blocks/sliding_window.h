#pragma once

#include "config/hf_config.h"
#include "model/module.h"

namespace tensorferry {

// Layers that attend to a window, on both sides.

// For a family whose MaxText model has none, as `Family::disagreements` takes it.
inline constexpr const char* kMaxTextHasNoWindow =
    "MaxText has no window for this family. Results differ on inputs longer than the window.";

// Gives the window to all layers but the last of every `pattern`.
void cycle_windows(Architecture& architecture, int64_t pattern, int64_t window);
// Gives `local` to the layers that have a window, and `global` to the others.
void set_rope_by_window(Architecture& architecture, const Rope& global, const Rope& local);

// That pattern, within a scanned cycle of the length that is set.
void read_maxtext_window_cycle(const ModelSettings& settings, int64_t pattern,
                               Architecture& architecture);
void write_maxtext_window(const Architecture& architecture, SettingsWriter& out);

// That pattern, unless the config has layer_types.
void read_hf_window_cycle(const HfConfig& config, int64_t pattern, Architecture& architecture);
// Where the config has layer_types, that list decides the windows.
void read_layer_types(const HfConfig& config, Architecture& architecture);
void write_layer_types(const Architecture& architecture, Json& config);
// The layer types, and the window's size.
void write_hf_windows(const Architecture& architecture, Json& config);

}  // namespace tensorferry
