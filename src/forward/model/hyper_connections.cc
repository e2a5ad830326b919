// What takes the place of one plain residual stream in the model code.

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
  if (architecture_.hyper_connections->low_rank > 0) return gated_input(layer, of, streams);
  const Value pre = stream_logits({Role::kHyperPre, of}, Role::kHyperPreScale, layer,
                                  normalize_streams(layer, of, streams));
  return backend_.collapse_streams(streams, pre, *architecture_.hyper_connections);
}

Value Transformer::hyper_output(int64_t layer, const std::string& of, const Activations& state) {
  const HyperConnections& how = *architecture_.hyper_connections;
  if (how.low_rank > 0) {
    const Value logits = project({Role::kHyperPost, of}, layer,
                                 norm_of_each_stream({Role::kHyperNorm, of}, layer, state.stream));
    require_equal({how.streams}, logits.features(),
                  conventions_.param({Role::kHyperPost, of}, layer));
    return backend_.spread_over_streams(
        state.stream, state.x,
        backend_.scale_and_cap(logits, 1 / static_cast<double>(how.streams), 0), {}, how);
  }
  const Value normalized = normalize_streams(layer, of, state.stream);
  const Value post =
      stream_logits({Role::kHyperPost, of}, Role::kHyperPostScale, layer, normalized);
  const Value res =
      how.sinkhorn_iterations > 0
          ? stream_logits({Role::kHyperRes, of}, Role::kHyperResScale, layer, normalized)
          : Value();
  return backend_.spread_over_streams(state.stream, state.x, post, res, how);
}

// Its scale is stored less one.
Value Transformer::norm_of_each_stream(const Role& role, int64_t layer, const Value& streams) {
  const int64_t count = architecture_.hyper_connections->streams;
  require(streams.width() % count == 0, "shape-mismatch",
          fmt::format("{} features are not {} streams", streams.width(), count));
  const Value plain = backend_
                          .rms_norm(streams.with_features({count, streams.width() / count}),
                                    std::nullopt, architecture_.epsilon, 0)
                          .with_features({streams.width()});
  return backend_.add(plain, multiply(role, layer, plain));
}

Value Transformer::gated_input(int64_t layer, const std::string& of, const Value& streams) {
  const int64_t count = architecture_.hyper_connections->streams;
  const double share = 1 / static_cast<double>(count);
  const Value normalized = norm_of_each_stream({Role::kHyperNorm, of}, layer, streams);
  const Value low =
      backend_.scale_and_cap(project({Role::kHyperMixDown, of}, layer, normalized), share, 0);
  const Value gates = project({Role::kHyperMixUp, of}, layer, backend_.scale_by_sigmoid(low, low));
  require_alike(normalized, gates, "the streams and their gates");
  const Value gated = backend_.scale_by_sigmoid(normalized, gates);
  const int64_t size = gated.width() / count;
  Value sum = backend_.slice(gated, 0, size);
  for (int64_t stream = 1; stream < count; ++stream)
    sum = backend_.add(sum, backend_.slice(gated, stream * size, size));
  return backend_.scale_and_cap(sum, share, 0);
}

Value Transformer::attention_residual(int64_t layer, const std::string& of,
                                      const Activations& state) {
  std::vector<Value> values = state.earlier_streams;
  values.push_back(state.x);
  std::vector<Value> scores;
  for (const Value& value : values) {
    scores.push_back(
        project({Role::kResidualScore, of}, layer, norm({Role::kResidualNorm, of}, layer, value)));
    require_equal({1}, scores.back().features(),
                  conventions_.param({Role::kResidualScore, of}, layer));
  }
  return backend_.weighted_mean(values, scores);
}

Value Transformer::ngram_embedding(int64_t layer, const Value& streams) {
  const std::vector<Param> table = conventions_.ngram_table(layer);
  for (const Param& part : table) require_equal(table[0].inputs, part.inputs, part);
  const Value embedded = backend_.embed_ngrams(table, architecture_);
  const Value key =
      norm_of_each_stream(Role::kNgramKeyNorm, layer, project(Role::kNgramKey, layer, embedded));
  const Value query = norm_of_each_stream(Role::kNgramQueryNorm, layer, streams);
  const Value value = project(Role::kNgramValue, layer, embedded);
  require_alike(key, query, "the n-grams' keys and the streams");
  require(value.width() * architecture_.hyper_connections->streams == key.width(), "shape-mismatch",
          "the n-grams' value is not as wide as a stream");
  const Value gated = backend_.gate_by_agreement(key, query, value);
  return backend_.add(gated, convolve(Role::kNgramConvolution, layer,
                                      norm_of_each_stream(Role::kNgramConvNorm, layer, gated),
                                      architecture_.ngram_embedding->ngram_size));
}

}  // namespace tensorferry
