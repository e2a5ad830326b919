#include <cmath>

#include "model/blocks/blocks.h"
#include "model/families/families.h"
#include "model/families/gemma.h"

namespace tensorferry {
namespace {

// One MaxText layer is a sliding layer and a full one.
class Gemma2 : public Gemma {
 public:
  Gemma2()
      : Gemma({"Gemma 2", "gemma2", "gemma2", "Gemma2ForCausalLM",
               R"("vocab_size": 256000, "attn_logit_softcapping": 50, "final_logit_softcapping": 30,
                "max_position_embeddings": 8192)"},
              2) {}

  int64_t layers_per_block() const override { return cycle(); }

  void describe_ends(WeightList& weights) const override {
    const auto root = static_cast<float>(std::sqrt(weights.architecture().embed));
    add_ends(weights, Fold::times(root), Fold::plus(1));
  }

  void describe_layer(WeightList& weights, int64_t layer) const override {
    add_layer(weights, layer % 2 == 0 ? "_local" : "_global",
              Fold::over_root_of(weights.architecture().query_scalar));
  }
};

}  // namespace

const Family& gemma2() {
  static const Gemma2 family;
  return family;
}

}  // namespace tensorferry
