#include "model/blocks/routed_and_shared.h"

#include "model/blocks/experts.h"
#include "model/blocks/mlp.h"

namespace tensorferry {

void add_routed_and_shared(const Module& moe, const Experts& experts) {
  add_routed_experts(moe.under("MoeBlock_0"), experts);
  add_shared_experts(moe.under("shared_experts", "shared_experts"), experts);
}

void read_routed_and_shared(const ModelSettings& settings, int64_t first, Architecture& a) {
  Experts experts = read_maxtext_experts(settings, ExpertSize::kOwn, a);
  experts.shared = settings.count("shared_experts"_key);
  experts.limit = std::max(0.0, settings.number("mlp_activations_limit"_key));
  Routing& routing = experts.routing;
  routing.scoring = settings.text("routed_score_func"_key);
  routing.bias = settings.flag("routed_bias"_key) ? RouterBias::kChoice : RouterBias::kNone;
  routing.scaling = settings.number("routed_scaling_factor"_key);
  if (settings.integer("n_routing_groups"_key) > 0) {
    routing.groups = settings.positive("n_routing_groups"_key);
    routing.groups_per_token = settings.positive("topk_routing_group"_key);
  }
  replace_mlps(a, experts, first);
}

}  // namespace tensorferry
