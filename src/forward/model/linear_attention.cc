// Qwen's gated delta net and Kimi's delta attention in the model code.

#include "forward/model/requirements.h"
#include "forward/model/transformer.h"

namespace tensorferry {

Value Transformer::convolve(const Role& role, int64_t layer, const Value& x, int64_t dilation) {
  const Param taps = conventions_.param(role, layer);
  require_equal(x.features(), taps.outputs, taps);
  require_equal({taps.inputs[0], 1}, taps.inputs, taps);
  return backend_.convolve(x, taps, dilation);
}

// `inputs` has the activations, still flat, and not yet the parameters.
Value Transformer::recall(int64_t layer, const Value& gate, DeltaInputs inputs) {
  const LinearAttention& sizes = *spec(layer).linear();
  for (Value* each : {&inputs.query, &inputs.key})
    *each = each->with_features({sizes.key_heads, sizes.key_dim});
  inputs.value = inputs.value.with_features({sizes.value_heads, sizes.value_dim});
  inputs.log_decay = conventions_.param(Role::kLinearDecay, layer);
  inputs.step_bias = conventions_.param(Role::kLinearStepBias, layer);
  inputs.gate_lower_bound = sizes.gate_lower_bound;
  require_equal({sizes.value_heads}, inputs.log_decay.outputs, inputs.log_decay);
  require_equal(inputs.step.features(), inputs.step_bias.outputs, inputs.step_bias);
  const Value recalled =
      norm(Role::kLinearNorm, layer, backend_.delta_rule(inputs)).with_features({sizes.values()});
  return project(Role::kLinearOut, layer,
                 sizes.has_sigmoid_gate ? backend_.scale_by_sigmoid(recalled, gate)
                                        : backend_.gate(gate, recalled, "silu"));
}

Value Transformer::linear_attention(int64_t layer, const Value& x) {
  const LinearAttention& sizes = *spec(layer).linear();
  const int64_t keys = sizes.keys();
  const int64_t values = sizes.values();
  const int64_t heads = sizes.value_heads;
  Value mixed;
  Value gate;
  std::vector<Value> rates;
  if (conventions_.splits_linear_inputs) {
    mixed = project_parts(Role::kLinearQkv, layer, x, 1, {2 * keys + values})[0];
    gate = project_parts(Role::kLinearZ, layer, x, 1, {values})[0];
    for (const Role::Kind role : {Role::kLinearB, Role::kLinearA})
      rates.push_back(project_parts(role, layer, x, 1, {heads})[0]);
  } else {
    const std::vector<Value> parts =
        project_parts(Role::kLinearQkvz, layer, x, sizes.key_heads, {keys, keys, values, values});
    mixed = backend_.join(backend_.join(parts[0], parts[1]), parts[2]);
    gate = parts[3];
    rates = project_parts(Role::kLinearBa, layer, x, sizes.key_heads, {heads, heads});
  }
  mixed = convolve(Role::kLinearConvolution, layer, mixed);
  return recall(layer, gate,
                {backend_.slice(mixed, 0, keys), backend_.slice(mixed, keys, keys),
                 backend_.slice(mixed, 2 * keys, values), rates[0], rates[1]});
}

Value Transformer::delta_attention(int64_t layer, const Value& x) {
  const LinearAttention& sizes = *spec(layer).linear();
  const auto projected = [&](const Role& role, const Value& input, int64_t size) {
    return project_parts(role, layer, input, 1, {size})[0];
  };
  const auto convolved = [&](Role::Kind role, const char* of) {
    return convolve({Role::kLinearConvolution, of}, layer, projected(role, x, sizes.values()));
  };
  const Value low_step = project({Role::kLinearA, "down"}, layer, x);
  return recall(
      layer, projected(Role::kLinearZ, x, sizes.values()),
      {convolved(Role::kLinearQuery, "q"), convolved(Role::kLinearKey, "k"),
       convolved(Role::kLinearValue, "v"), projected(Role::kLinearB, x, sizes.value_heads),
       projected({Role::kLinearA, "up"}, low_step, sizes.keys())});
}

}  // namespace tensorferry
