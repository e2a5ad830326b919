#include "forward/backends/hollow_backend.h"

#include <algorithm>

#include "base/error.h"

namespace tensorferry {
namespace {

double real(int64_t count) { return static_cast<double>(count); }

double macs(const Param& kernel) {
  return real(element_count(kernel.inputs)) * real(element_count(kernel.outputs));
}

[[noreturn]] void fail_on_mesh(ShapeError error) {
  error.is_of_mesh = true;
  throw std::move(error);
}

[[noreturn]] void fail_undivided(const std::string& what, int64_t extent, const Split& split,
                                 const std::string& tensor) {
  int64_t best = std::min(extent, split.shards);
  while (extent % best != 0) --best;
  fail_on_mesh({"mesh-indivisible", split.problem(what, extent),
                fmt::format("Use a parallelism that divides {}, such as {}.", extent, best),
                tensor});
}

std::string describe_axis(const std::string& logical) {
  if (logical == "kv_heads") return "the number of KV heads";
  if (logical.ends_with("heads")) return "the number of query heads";
  return fmt::format("the `{}` axis", logical);
}

}  // namespace

void HollowBackend::hold(const std::string& name, const Shape& shape, const Strings& logical) {
  if (!held_.insert(name).second) return;
  const std::vector<Split> splits = mesh_.splits(mesh_.rules().logical_of(name, logical));
  int64_t count = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] % splits[axis].shards != 0) {
      fail_undivided(fmt::format("{} of {}", describe_axis(logical[axis]), name), shape[axis],
                     splits[axis], name);
    }
    count *= shape[axis] / splits[axis].shards;
  }
  totals_.parameter_bytes += count * run_.weight_size;
}

// What a hollow value holds is its own size, for as long as it lives.
Value HollowBackend::track(const Shape& features, double bytes) {
  ++totals_.operations;
  live_bytes_ += bytes;
  totals_.peak_activation_bytes = std::max(totals_.peak_activation_bytes, live_bytes_);
  const std::shared_ptr<double> size(new double(bytes), [this](const double* held) {
    live_bytes_ -= *held;
    delete held;
  });
  return Value{{run_.batch, run_.length}, size}.with_features(features);
}

Value HollowBackend::make(const Shape& features, const std::string& logical, int64_t element_size) {
  const std::vector<Split> splits =
      mesh_.splits({"activation_batch", "activation_length", logical});
  if (run_.batch % splits[0].shards != 0) {
    fail_on_mesh({"batch-indivisible", splits[0].problem("the batch", run_.batch),
                  "Raise per_device_batch_size, or move devices to ici_tensor_parallelism."});
  }
  if (run_.length % splits[1].shards != 0)
    fail_undivided("max_target_length", run_.length, splits[1], "");
  double bytes = tokens() / real(splits[0].shards * splits[1].shards) *
                 real(ceil_div(features[0], splits[2].shards));
  for (size_t axis = 1; axis < features.size(); ++axis) bytes *= real(features[axis]);
  return track(features, bytes * real(element_size > 0 ? element_size : run_.activation_size));
}

Value HollowBackend::make_like(const Value& x) { return track(x.features(), bytes_of(x)); }

Value HollowBackend::embed(const Param& table, double /*scale*/) {
  hold(table);
  return make(table.inputs, "activation_embed");
}

Value HollowBackend::rms_norm(const Value& x, const std::optional<Param>& scale, double /*epsilon*/,
                              double /*offset*/) {
  if (scale) hold(*scale);
  return make_like(x);
}

Value HollowBackend::project(const Value& /*x*/, const Param& kernel,
                             const std::optional<Param>& bias) {
  hold(kernel);
  if (bias) hold(*bias);
  totals_.flops += 2 * tokens() * macs(kernel);
  for (const char* logical : {"kv_heads", "q_heads", "mlp", "vocab"}) {
    if (!is_one_of(logical, kernel.logical) || kernel.logical.back() == "embed") continue;
    const int64_t size = logical == std::string("vocab") ? int64_t{sizeof(float)} : 0;
    return make(kernel.outputs, "activation_" + replace_all(logical, "q_heads", "heads"), size);
  }
  return make(kernel.outputs, "activation_embed");
}

Value HollowBackend::layer_norm(const Value& x, const Param& scale, const Param& bias,
                                double /*epsilon*/) {
  hold(scale);
  return add_bias(x, bias);
}

Value HollowBackend::rotate(const Value& x, const Rotation& /*how*/) { return make_like(x); }

Value HollowBackend::tune_temperature(const Value& query, const TemperatureTuning& /*how*/) {
  return make_like(query);
}

Value HollowBackend::add_bias(const Value& x, const Param& bias) {
  hold(bias);
  return make_like(x);
}

Value HollowBackend::clamp(const Value& x, double /*low*/, double /*high*/) { return make_like(x); }

// MaxText scores every pair with every head, and keeps the selection as a mask.
Value HollowBackend::select_keys(const IndexerInputs& inputs) {
  const int64_t keys = ceil_div(run_.length, inputs.compress_ratio);
  totals_.flops += tokens() * real(keys) * real(inputs.query.width());
  return make({keys}, "");
}

Value HollowBackend::compress(const CompressorInputs& inputs) {
  hold(inputs.position_bias);
  const int64_t parts = inputs.overlaps ? 2 : 1;
  return track({inputs.kv.width() / parts},
               bytes_of(inputs.kv) / real(parts * inputs.position_bias.outputs[0]));
}

Value HollowBackend::collapse_streams(const Value& streams, const Value& /*pre*/,
                                      const HyperConnections& how) {
  totals_.flops += 2 * tokens() * real(streams.width());
  return resize(streams, streams.width() / how.streams);
}

Value HollowBackend::spread_over_streams(const Value& streams, const Value& /*x*/,
                                         const Value& /*post*/, const Value& res,
                                         const HyperConnections& how) {
  totals_.flops += 2 * tokens() * real(streams.width() * (res.memory ? how.streams + 1 : 1));
  return make_like(streams);
}

Value HollowBackend::attend(const Value& query, const Value& key, const Value& value,
                            const Attention& how) {
  if (how.sinks) hold(*how.sinks);
  // Fused projections hide the KV heads from the parameters' own check.
  const Split split = mesh_.splits({"kv_heads"})[0];
  if (key.shape[2] % split.shards != 0)
    fail_undivided("the number of KV heads", key.shape[2], split, "");
  const Split ulysses = mesh_.split_on("context_usp_ulysses");
  if (const int64_t each = key.shape[2] / split.shards; each % ulysses.shards != 0) {
    fail_undivided("the number of KV heads on a device", each, ulysses, "");
  }
  const double length = real(run_.length);
  const double reach = how.window > 0 ? std::min(real(how.window), length) : length;
  double pairs = how.is_chunked ? length * (reach + 1) / 2 : reach * (length - (reach - 1) / 2);
  if (how.compress_ratio > 0) pairs += length * length / real(2 * how.compress_ratio);
  totals_.flops +=
      2 * real(run_.batch) * pairs * real(query.shape[2] * (query.shape[3] + value.shape[3]));
  const Value scores =
      run_.stores_scores ? make({query.shape[2], run_.length}, "activation_heads") : Value();
  return make({query.shape[2], value.shape[3]}, "activation_heads");
}

Value HollowBackend::gate(const Value& gate, const Value& /*up*/,
                          const std::string& /*activation*/) {
  return make_like(gate);
}

Value HollowBackend::add(const Value& a, const Value& /*b*/) { return make_like(a); }

Value HollowBackend::multiply(const Value& x, const Param& factors) {
  hold(factors);
  return make_like(x);
}

// Done in place.
Value HollowBackend::scale_and_cap(const Value& x, double /*scale*/, double /*cap*/) {
  ++totals_.operations;
  return x;
}

Value HollowBackend::scale_by_sigmoid(const Value& x, const Value& /*gate*/) {
  return make_like(x);
}

Value HollowBackend::resize(const Value& x, int64_t last) {
  Shape features = x.features();
  const double share =
      real(last) / real(std::max<int64_t>(1, std::exchange(features.back(), last)));
  return track(features, share * bytes_of(x));
}

Value HollowBackend::slice(const Value& x, int64_t /*first*/, int64_t count) {
  return resize(x, count);
}

Value HollowBackend::join(const Value& a, const Value& b) {
  return resize(a, a.shape.back() + b.shape.back());
}

Value HollowBackend::pool_blocks(const Value& x, int64_t /*layer*/, int64_t block_size) {
  return track(x.features(), bytes_of(x) / real(block_size));
}

Value HollowBackend::embed_ngrams(const std::vector<Param>& table, const Architecture& a) {
  for (const Param& part : table) hold(part);
  return make({a.ngram_embedding->heads() * table[0].inputs[0]}, "activation_embed");
}

Value HollowBackend::gate_by_agreement(const Value& key, const Value& /*query*/,
                                       const Value& /*value*/) {
  return make_like(key.with_features({key.width()}));
}

Value HollowBackend::weighted_mean(const std::vector<Value>& values,
                                   const std::vector<Value>& /*scores*/) {
  return make_like(values[0]);
}

Value HollowBackend::convolve(const Value& x, const Param& taps, int64_t /*dilation*/) {
  hold(taps);
  totals_.flops += 2 * tokens() * macs(taps);
  return make_like(x);
}

// Each token reads the state twice and writes it once.
Value HollowBackend::delta_rule(const DeltaInputs& inputs) {
  hold(inputs.log_decay);
  hold(inputs.step_bias);
  totals_.flops += 6 * tokens() * real(inputs.value.width() * inputs.key.shape[3]);
  return make_like(inputs.value);
}

Value HollowBackend::run_experts(const Value& x, const Value& /*router_input*/,
                                 const RoutedExperts& experts) {
  for (const Affine* each : {&experts.router, &experts.gate, &experts.up, &experts.down}) {
    hold(each->kernel);
    if (each->bias) hold(*each->bias);
  }
  if (experts.per_expert_scale) hold(*experts.per_expert_scale);
  if (experts.hash_table) hold(*experts.hash_table);
  const double per_expert =
      macs(experts.up.kernel) + macs(experts.down.kernel) +
      (experts.gate_place == GatePlace::kApart ? macs(experts.gate.kernel) : 0);
  const int64_t per_token = experts.experts->per_token;
  totals_.flops += 2 * tokens() * (macs(experts.router.kernel) + real(per_token) * per_expert);
  const Value copies = make({x.width(), per_token}, "activation_embed");
  const Value inner = make({experts.down.kernel.inputs[0], 2 * per_token}, "activation_mlp");
  return make_like(x);
}

}  // namespace tensorferry
