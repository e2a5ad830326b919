// The MLP and the experts in the model code.

#include <cmath>

#include "forward/model/requirements.h"
#include "forward/model/transformer.h"

namespace tensorferry {

Value Transformer::mlp(int64_t layer, const Value& x, bool is_shared) {
  const Role up_role = is_shared ? Role::kSharedUp : Role::kUp;
  Value up = project(up_role, layer, x);
  Value gate = conventions_.gated_mlp ? project(up_role.as_gate(), layer, x) : up;
  require_alike(gate, up, "the gate and up projections");
  if (const auto& experts = spec(layer).experts;
      is_shared && experts->limits_shared && experts->limit > 0) {
    gate = backend_.clamp(gate, -HUGE_VAL, experts->limit);
    up = backend_.clamp(up, -experts->limit, experts->limit);
  }
  return project(is_shared ? Role::kSharedDown : Role::kDown, layer,
                 backend_.gate(gate, up, architecture_.activation));
}

RoutedExperts Transformer::routed_experts(int64_t layer, const Value& x,
                                          const Value& router_input) const {
  const Experts& described = *spec(layer).experts;
  const Routing& routing = described.routing;
  RoutedExperts experts{
      affine(Role::kRouter, layer, routing.bias != RouterBias::kNone && !routing.by_hash),
      conventions_.gate_place,
      affine(Role::kExpertGate, layer, described.biases),
      affine(Role::kExpertUp, layer, described.biases),
      affine(Role::kExpertDown, layer, described.biases),
      &described,
      architecture_.activation};
  const Param& router = experts.router.kernel;
  const int64_t count = router.outputs[0];
  if (const auto& bias = experts.router.bias) require_equal(router.outputs, bias->outputs, *bias);
  for (const Affine* each : {&experts.gate, &experts.up, &experts.down}) {
    for (const Param* part : {&each->kernel, each->bias ? &*each->bias : &each->kernel}) {
      require(part->experts == count, "shape-mismatch",
              fmt::format("the router chooses among {} experts, but {} has {}", count,
                          part->tensor->name, part->experts));
    }
  }
  require(described.per_token <= count, "expert-count",
          fmt::format("each token is sent to {} of only {} experts", described.per_token, count),
          "Lower num_experts_per_tok.");
  require(routing.groups <= 1 ||
              (count % routing.groups == 0 && routing.groups_per_token <= routing.groups),
          "expert-count",
          fmt::format("{} experts cannot be routed through {} of {} equal groups", count,
                      routing.groups_per_token, routing.groups),
          "n_routing_groups must divide num_experts, and be at least topk_routing_group.");
  if (routing.by_hash) {
    experts.hash_table = conventions_.param(Role::kHashTable, layer);
    require_equal({described.per_token}, experts.hash_table->inputs, *experts.hash_table);
  }
  if (spec(layer).mlp > 0) {
    experts.per_expert_scale = conventions_.param(Role::kPerExpertScale, layer);
    require_equal({count}, experts.per_expert_scale->outputs, *experts.per_expert_scale);
  }
  const Param& up = experts.up.kernel;
  const Param& down = experts.down.kernel;
  require_equal(router_input.features(), router.inputs, router);
  for (const Param* each : std::initializer_list<const Param*>{&experts.gate.kernel, &up})
    require_equal(x.features(), each->inputs, *each);
  require_equal(experts.gate.kernel.outputs, up.outputs, up);
  require_equal(x.features(), down.outputs, down);
  // The inputs' kernels may be padded.
  const int64_t width = up.outputs[0] / (experts.gate_place == GatePlace::kApart ? 1 : 2);
  if (width < down.inputs[0]) require_equal({width}, down.inputs, down);
  if (!described.biases) return experts;
  const int64_t biases = down.inputs[0] * (experts.gate_place == GatePlace::kEvenColumns ? 2 : 1);
  for (const Affine* each : {&experts.gate, &experts.up})
    require_equal({biases}, each->bias->outputs, *each->bias);
  require_equal(down.outputs, experts.down.bias->outputs, *experts.down.bias);
  return experts;
}

Value Transformer::run_experts(int64_t layer, const Value& x, const Value& router_input) {
  return operation("routed experts", layer, [&] {
    return backend_.run_experts(x, router_input, routed_experts(layer, x, router_input));
  });
}

Value Transformer::mlp_beside_experts(int64_t layer, const Value& stream) {
  const Value dense =
      norm(Role::kPostDenseNorm, layer, mlp(layer, norm(Role::kMlpNorm, layer, stream), false));
  Value router_input = multiply(Role::kRouterScale, layer,
                                backend_.rms_norm(stream, std::nullopt, architecture_.epsilon, 0));
  router_input = backend_.scale_and_cap(router_input, 1 / std::sqrt(stream.width()), 0);
  const Value routed =
      norm(Role::kPostExpertsNorm, layer,
           run_experts(layer, norm(Role::kExpertsNorm, layer, stream), router_input));
  require_alike(routed, dense, "the outputs of the experts and of the MLP");
  return backend_.add(dense, routed);
}

Value Transformer::feed_forward(int64_t layer, const Value& x) {
  const std::optional<Experts>& experts = spec(layer).experts;
  if (!experts) return mlp(layer, x, false);
  if (spec(layer).mlp > 0) return mlp_beside_experts(layer, x);
  Value routed =
      run_experts(layer, experts->latent > 0 ? project(Role::kLatentDown, layer, x) : x, x);
  if (experts->latent > 0)
    routed = project(Role::kLatentUp, layer, norm(Role::kLatentNorm, layer, routed));
  if (experts->shared == 0) return routed;
  Value shared = mlp(layer, x, true);
  require_alike(routed, shared, "the routed and the shared experts' outputs");
  if (experts->shared_gate) {
    const Value gate = project(Role::kSharedExpertGate, layer, x);
    require(gate.width() == 1, "shape-mismatch",
            fmt::format("the shared expert's gate has {} outputs, not 1", gate.width()));
    shared = backend_.scale_by_sigmoid(shared, gate);
  }
  return backend_.add(routed, shared);
}

}  // namespace tensorferry
