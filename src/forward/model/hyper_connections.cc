// The hyper-connections in the model code.

#include "forward/model/requirements.h"
#include "forward/model/transformer.h"

namespace tensorferry {

Value Transformer::normalize_streams(int64_t layer, const std::string& of, const Value& streams) {
  if (conventions_.scales_normalized_streams && layer >= 0)
    return norm({Role::kHyperNorm, of}, layer, streams);
  return backend_.rms_norm(streams, std::nullopt, architecture_.epsilon, 0);
}

Value Transformer::stream_logits(const Role& role, Role::Kind scale, int64_t layer,
                                 const Value& normalized) {
  const int64_t streams = architecture_.hyper_connections->streams;
  const int64_t count = role.kind == Role::kHyperRes ? streams * streams : streams;
  const Value logits = project(role, layer, normalized);
  require_equal({count}, logits.features(), conventions_.param(role, layer));
  const Param factor = conventions_.param({scale, role.module}, layer);
  require_equal({1}, factor.outputs, factor);
  const Param bias = conventions_.param(role.bias(), layer);
  require_equal({count}, {element_count(bias.outputs)}, bias);
  return backend_.add_bias(backend_.multiply(logits, factor), bias);
}

Value Transformer::hyper_input(int64_t layer, const std::string& of, const Value& streams) {
  const Value pre = stream_logits({Role::kHyperPre, of}, Role::kHyperPreScale, layer,
                                  normalize_streams(layer, of, streams));
  return backend_.collapse_streams(streams, pre, *architecture_.hyper_connections);
}

Value Transformer::hyper_output(int64_t layer, const std::string& of, const Activations& state) {
  const HyperConnections& how = *architecture_.hyper_connections;
  const Value normalized = normalize_streams(layer, of, state.stream);
  const Value post =
      stream_logits({Role::kHyperPost, of}, Role::kHyperPostScale, layer, normalized);
  const Value res =
      how.sinkhorn_iterations > 0
          ? stream_logits({Role::kHyperRes, of}, Role::kHyperResScale, layer, normalized)
          : Value();
  return backend_.spread_over_streams(state.stream, state.x, post, res, how);
}

}  // namespace tensorferry
