#include <cmath>

#include "base/json.h"
#include "model/blocks/blocks.h"
#include "model/blocks/siglip.h"
#include "model/families/families.h"
#include "model/families/gemma.h"
#include "model/hf_model.h"

namespace tensorferry {
namespace {

class Gemma3 : public Gemma {
 public:
  Gemma3()
      : Gemma({"Gemma 3", "gemma3", "gemma3_text", "Gemma3ForCausalLM",
               R"("vocab_size": 262208, "max_position_embeddings": 131072)", "gemma3"},
              6) {}

  // The model was trained with this constant rounded.
  void describe_ends(WeightList& weights) const override {
    const auto root = static_cast<float>(std::sqrt(weights.architecture().embed));
    add_ends(weights, Fold::times(rounded_to(DType::kBFloat16, root)), Fold::plus(1));
  }

  void describe_layer(WeightList& weights, int64_t /*layer*/) const override {
    add_layer(weights, "", {});
  }

  bool keeps_remainder() const override { return true; }
  bool has_vision() const override { return true; }
  void describe_vision(WeightList& weights) const override {
    if (weights.architecture().vision) add_siglip(weights);
  }

  void read_hf(const HfConfig& config, Architecture& a) const override {
    Gemma::read_hf(config, a);
    a.qk_norm = true;
    a.cycle = cycle();
    const HfConfig parameters = config.child("rope_parameters");
    a.rope = read_hf_rope(config, parameters.child("full_attention"),
                          {"rope_theta", "rope_scaling", 1e6});
    a.window_rope = read_hf_rope(config, parameters.child("sliding_attention"),
                                 {"rope_local_base_freq", "", 1e4});
  }

  void write_hf(const Architecture& a, Json& config) const override {
    Gemma::write_hf(a, config);
    config["rope_local_base_freq"] = a.window_rope.base;
    config["rope_parameters"] = {{"full_attention", rope_parameters(a.rope)},
                                 {"sliding_attention", rope_parameters(a.window_rope)}};
    config.emplace("sliding_window_pattern", cycle());
  }

  void read_maxtext(const Settings& settings, Architecture& a) const override {
    Gemma::read_maxtext(settings, a);
    a.qk_norm = true;
    a.cycle = cycle();
    if (settings.flag("use_multimodal")) a.vision = read_maxtext_siglip(settings);
    if (a.window_rope.type == "linear") a.window_rope = {a.window_rope.base};
  }

  void write_maxtext(const Architecture& a, Overrides& out) const override {
    Gemma::write_maxtext(a, out);
    out["local_rope_max_timescale"] = format_setting(a.window_rope.base);
    if (a.vision) out.merge(siglip_settings(*a.vision));
  }
};

}  // namespace

const Family& gemma3() {
  static const Gemma3 family;
  return family;
}

}  // namespace tensorferry
