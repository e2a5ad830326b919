#include "forward/model/transformer.h"

#include "forward/model/requirements.h"

namespace tensorferry {

Transformer::Transformer(const Architecture& architecture, const Conventions& conventions,
                         Backend& backend)
    : architecture_(architecture), conventions_(conventions), backend_(backend) {
  for (int64_t layer = 0; layer < architecture.layers; ++layer) {
    for (const std::string block : {"attention", "mlp"}) {
      const bool post_norm =
          block == "mlp" ? architecture.post_mlp_norm : architecture.post_attention_norm;
      if (architecture.pre_norms) stages_.push_back({"norm", block + "_norm", layer, false});
      stages_.push_back({block, block, layer, !post_norm});
      if (post_norm) stages_.push_back({"norm", "post_" + block + "_norm", layer, true});
    }
  }
  stages_.push_back({"norm", "final_norm", -1, false});
}

Value Transformer::embed() {
  return operation("embedding", -1, [&] {
    return backend_.embed(conventions_.param("embedding", -1), conventions_.embedding_scale);
  });
}

Value Transformer::run(const Stage& stage, const Value& x) {
  return operation(stage.role, stage.layer, [&] {
    if (stage.block == "norm") return norm(stage.role, stage.layer, x);
    Value y;
    if (stage.block == "attention" && architecture_.is_linear(stage.layer)) {
      y = linear_attention(stage.layer, x);
    } else if (stage.block == "attention") {
      y = architecture_.latent ? latent_attention(stage.layer, x) : attention(stage.layer, x);
    } else {
      y = architecture_.has_experts(stage.layer) ? mixture(stage.layer, x)
                                                 : mlp("", stage.layer, x);
    }
    require_alike(x, y, "the residual stream and what is added to it");
    return y;
  });
}

Value Transformer::hidden_states() {
  Value stream = embed();
  Value x = stream;
  for (const Stage& stage : stages_) {
    x = run(stage, x);
    if (stage.joins_residual) x = stream = backend_.add(stream, x);
  }
  return x;
}

Param Transformer::head() const {
  return operation("logits", -1, [&] {
    return conventions_.param(architecture_.tied ? "embedding" : "head", -1);
  });
}

int64_t Transformer::vocabulary() const { return head().outputs[0]; }

Value Transformer::logits(const Value& hidden, int64_t first, int64_t count) {
  return operation("logits", -1, [&] {
    const Param kernel = head();
    require_equal(hidden.features(), kernel.inputs, kernel);
    const int64_t rows = conventions_.param("embedding", -1).outputs[0];
    require(kernel.outputs[0] == rows, "shape-mismatch",
            fmt::format("the head gives {} logits, but the embedding has {} tokens",
                        kernel.outputs[0], rows));
    Value raw = backend_.project(hidden, kernel.output_range(first, count), {});
    if (conventions_.logit_scale == 1 && architecture_.logit_cap == 0) return raw;
    return backend_.scale_and_cap(raw, conventions_.logit_scale, architecture_.logit_cap);
  });
}

Value Transformer::norm(const std::string& role, int64_t layer, const Value& x) {
  return operation(role, layer, [&] {
    const Param scale = conventions_.param(role, layer);
    require_equal({x.shape.back()}, scale.outputs, scale);
    const double epsilon =
        role.ends_with("_down_norm") ? architecture_.latent->epsilon : architecture_.epsilon;
    return backend_.rms_norm(x, scale, epsilon,
                             role == "linear_norm" ? 0 : conventions_.norm_offset);
  });
}

Affine Transformer::affine(const std::string& role, int64_t layer, bool has_bias) const {
  Affine found{conventions_.param(role, layer)};
  if (has_bias) found.bias = conventions_.param(role + "_bias", layer);
  return found;
}

Value Transformer::project(const std::string& role, int64_t layer, const Value& x) {
  return operation(role + " projection", layer, [&] {
    const bool is_qkv = is_one_of(role, {"query", "key", "value"});
    const Affine weights = affine(
        role, layer, is_qkv ? architecture_.qkv_bias : role == "out" && architecture_.out_bias);
    require_equal(x.features(), weights.kernel.inputs, weights.kernel);
    if (weights.bias) require_equal(weights.kernel.outputs, weights.bias->outputs, *weights.bias);
    return backend_.project(x, weights.kernel, weights.bias);
  });
}

Value Transformer::mlp(const std::string& prefix, int64_t layer, const Value& x) {
  const Value up = project(prefix + "up", layer, x);
  const Value gate = conventions_.gated_mlp ? project(prefix + "gate", layer, x) : up;
  require_alike(gate, up, "the gate and up projections");
  return project(prefix + "down", layer, backend_.gate(gate, up, architecture_.activation));
}

RoutedExperts Transformer::routed_experts(int64_t layer, const Value& x) const {
  const Experts& described = *architecture_.experts;
  const Routing& routing = described.routing;
  RoutedExperts experts{affine("router", layer, routing.bias != RouterBias::kNone),
                        conventions_.gate_place,
                        affine("expert_gate", layer, described.biases),
                        affine("expert_up", layer, described.biases),
                        affine("expert_down", layer, described.biases),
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
  const Param& up = experts.up.kernel;
  const Param& down = experts.down.kernel;
  for (const Param* each : std::initializer_list<const Param*>{&router, &experts.gate.kernel, &up})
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

Value Transformer::mixture(int64_t layer, const Value& x) {
  Value routed = operation("routed experts", layer,
                           [&] { return backend_.run_experts(x, routed_experts(layer, x)); });
  if (architecture_.experts->shared == 0) return routed;
  Value shared = mlp("shared_", layer, x);
  require_alike(routed, shared, "the routed and the shared experts' outputs");
  if (architecture_.experts->shared_gate) {
    const Value shared_gate = project("shared_damper", layer, x);
    require(shared_gate.width() == 1, "shape-mismatch",
            fmt::format("the shared expert's gate has {} outputs, not 1", shared_gate.width()));
    shared = backend_.scale_by_sigmoid(shared, shared_gate);
  }
  return backend_.add(routed, shared);
}

}  // namespace tensorferry
