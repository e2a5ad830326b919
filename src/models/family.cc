#include "models/family.h"

#include "base/error.h"
#include "models/blocks.h"
#include "models/families/families.h"

namespace tensorferry {

void Family::describe_ends(WeightList& weights) const { add_ends(weights, {}, {}); }

void Family::describe_vision(WeightList& /*weights*/) const {
  fail("use_multimodal=true does not apply to {}, which has no vision tower. Leave it out.",
       names_.title);
}

LayerSlot Family::slot(const Architecture& architecture, int64_t layer) const {
  const int64_t block = layer / layers_per_block();
  return {fmt::format("layers_{}", block), "layers", block,
          architecture.layers / layers_per_block()};
}

const std::vector<const Family*>& families() {
  static const std::vector<const Family*> all = {&llama(),  &mistral(), &qwen2(),    &qwen3(),
                                                 &gemma2(), &gemma3(),  &deepseek3()};
  return all;
}

const Family& family_of_block(const std::string& decoder_block) {
  Strings known;
  for (const Family* family : families()) {
    if (family->names().decoder_block == decoder_block) return *family;
    known.push_back(family->names().decoder_block);
  }
  fail("decoder_block={} is not supported. These are: {}.", decoder_block, join(known, ", "));
}

}  // namespace tensorferry
