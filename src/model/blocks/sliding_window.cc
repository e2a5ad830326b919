#include "model/blocks/sliding_window.h"

#include "base/json.h"
#include "model/hf_rope.h"

namespace tensorferry {

void cycle_windows(Architecture& a, int64_t pattern, int64_t window) {
  for (int64_t layer = 0; layer < a.depth(); ++layer)
    a.layers[layer].window = (layer + 1) % pattern == 0 ? 0 : window;
}

void set_rope_by_window(Architecture& a, const Rope& global, const Rope& local) {
  for (LayerSpec& layer : a.layers) layer.rope = layer.window > 0 ? local : global;
}

void read_maxtext_window_cycle(const ModelSettings& settings, int64_t pattern, Architecture& a) {
  a.cycle = settings.positive("inhomogeneous_layer_cycle_interval"_key);
  cycle_windows(a, pattern, settings.count("sliding_window_size"_key));
  // Scanned, each cycle would start the pattern anew.
  if (a.cycle % pattern != 0)
    a.unsupported.push_back(settings.stated("inhomogeneous_layer_cycle_interval"_key));
}

void write_maxtext_window(const Architecture& a, SettingsWriter& out) {
  if (a.widest_window() > 0) out.set("sliding_window_size"_key, a.widest_window());
}

void read_hf_window_cycle(const HfConfig& config, int64_t pattern, Architecture& a) {
  cycle_windows(a, pattern, config.positive("sliding_window", 0));
  read_layer_types(config, a);
}

void read_layer_types(const HfConfig& config, Architecture& a) {
  const Strings types = config.list("layer_types");
  if (types.empty()) return;
  if (types.size() != a.layers.size()) {
    fail("{}: layer_types lists {} layers but num_hidden_layers is {}. Make them agree.",
         config.origin(), types.size(), a.depth());
  }
  for (size_t layer = 0; layer < types.size(); ++layer) {
    if (!is_one_of(types[layer], {kFullLayers, kSlidingLayers})) {
      fail("{}: layer_types has '{}', and each must be full_attention or sliding_attention.",
           config.origin(), types[layer]);
    }
    a.layers[layer].window =
        types[layer] == kSlidingLayers ? config.positive("sliding_window", 0) : 0;
  }
}

void write_layer_types(const Architecture& a, Json& config) {
  Json& types = config["layer_types"] = Json::array();
  for (const LayerSpec& layer : a.layers)
    types.push_back(layer.window > 0 ? kSlidingLayers : kFullLayers);
}

void write_hf_windows(const Architecture& a, Json& config) {
  if (a.widest_window() > 0) config["sliding_window"] = a.widest_window();
  write_layer_types(a, config);
}

}  // namespace tensorferry
