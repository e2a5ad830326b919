#include "model/blocks/mrope.h"

#include <numeric>

#include "base/json.h"
#include "model/number_list.h"

namespace tensorferry {

void read_maxtext_mrope(const ModelSettings& settings, Architecture& a) {
  a.mrope_section = number_list(settings, "mrope_section"_key);
}

// MaxText needs the sections to add up to the rotated pairs, and transformers does not.
void write_maxtext_mrope(const Architecture& a, SettingsWriter& out) {
  const LayerSpec& layer = a.global_layer();
  if (layer.linear() != nullptr) return;
  const double rotated =
      static_cast<double>(layer.heads().head_dim) * layer.rope.partial_rotary_factor;
  const int64_t pairs = static_cast<int64_t>(rotated) / 2;
  const Shape& own = a.mrope_section;
  const bool fits = own.size() == 3 && std::accumulate(own.begin(), own.end(), int64_t{0}) == pairs;
  out.set("mrope_section"_key, fits ? own : Shape{(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3});
}

void read_hf_mrope(const HfConfig& config, const Shape& usual, Architecture& a) {
  const HfConfig rope =
      config.child(config.has("rope_scaling") ? "rope_scaling" : "rope_parameters");
  a.mrope_section = number_list(rope, "mrope_section", usual);
}

void write_hf_mrope(const Architecture& a, Json& config) {
  if (!a.vision) return;
  for (const char* key : {"rope_scaling", "rope_parameters"}) {
    Json& rope = config[key];
    if (rope.is_null()) rope = {{"rope_type", "default"}};
    rope["mrope_section"] = a.mrope_section;
    rope.emplace("mrope_interleaved", true);
  }
}

}  // namespace tensorferry
