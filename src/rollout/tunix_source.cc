#include "rollout/tunix_source.h"

#include "base/error.h"
#include "identify/choose_settings.h"
#include "identify/identify.h"
#include "lora/merge.h"
#include "model/family.h"

namespace tensorferry {

RolloutSource source_from_tunix(ModelSource opened, Sampler sampler, Notes& notes) {
  const Adapter adapter = take_adapter_to_merge(opened, notes);
  leave_out_unwanted_parts(opened.tree, opened.request, notes);
  const ModelRequest request = opened.request;
  Identity known = identify(std::move(opened), Purpose::kExport, notes);
  const Architecture& a = known.model.architecture;
  if (!known.tree.vision.empty() && !a.vision) {
    fail("there is no target for {}. Leave the tower out with use_multimodal=false.",
         known.tree.vision.begin()->second.name);
  }
  require_exact_tensors(known);
  merge_adapter(known, adapter, notes);
  if (!known.assumed.empty())
    notes.warn(fmt::format("{}. {}", known.assumption(), kRemedyForAssumption));

  // Only the direct target is MaxText's model, which must then compute this one.
  Model model = sampler == Sampler::kDirect ? choose_maxtext_model(a, request, notes)
                                            : nearest_maxtext_model(a, {});
  model.architecture = a;
  model = unscanned(std::move(model));
  model.variant = known.model.variant;
  RolloutSource source{std::move(known.tree), model};
  source.model.variant = a.family->hf.published;
  for (Weight& weight : weights_of(model)) {
    source.fused_with[weight.maxtext.name].push_back(WeightKey::of(weight));
    source.stored.emplace(WeightKey::of(weight), std::move(weight));
  }
  return source;
}

}  // namespace tensorferry
