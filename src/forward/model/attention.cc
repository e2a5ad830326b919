// The three kinds of attention in the model code.

#include "forward/model/requirements.h"
#include "forward/model/transformer.h"

namespace tensorferry {

Value Transformer::rotate(int64_t layer, const Value& x) {
  return operation("rotary embedding", layer, [&] {
    const auto width =
        static_cast<int64_t>(static_cast<double>(x.shape.back()) * architecture_.rotated_share);
    require(width % 2 == 0, "shape-mismatch",
            fmt::format("a head of {} cannot be rotated in pairs", width),
            "head_dim must be even.");
    const bool sliding = architecture_.windows[layer] > 0;
    return backend_.rotate(x, sliding ? architecture_.window_rope : architecture_.rope,
                           conventions_.rope_pairs, width);
  });
}

Value Transformer::attend(int64_t layer, const Value& query, const Value& key, const Value& value) {
  const int64_t heads = query.shape[2];
  const int64_t kv_heads = key.shape[2];
  require(kv_heads > 0 && heads % kv_heads == 0, "head-count",
          fmt::format("{} query heads cannot be shared out among {} KV heads", heads, kv_heads),
          "base_num_query_heads must be a multiple of base_num_kv_heads.");
  require(value.shape[2] == kv_heads, "head-count",
          fmt::format("there are {} key heads but {} value heads", kv_heads, value.shape[2]));
  require(query.shape[3] == key.shape[3], "shape-mismatch",
          fmt::format("query heads are {} wide but key heads {}", query.shape[3], key.shape[3]));
  Attention how{layer, conventions_.score_scale, architecture_.windows[layer],
                architecture_.attention_cap};
  if (architecture_.sinks) {
    how.sinks = conventions_.param("sinks", layer);
    require_equal({heads}, how.sinks->outputs, *how.sinks);
  }
  return backend_.attend(query, key, value, how);
}

Value Transformer::head_norm(const std::string& role, int64_t layer, const Value& x) {
  if (!architecture_.qk_norm) return x;
  if (!architecture_.qk_norm_spans_heads) return norm(role, layer, x);
  return norm(role, layer, x.with_features({x.width()})).with_features(x.features());
}

Value Transformer::attention(int64_t layer, const Value& x) {
  Value query = project("query", layer, x);
  Value gate;
  if (architecture_.gated_queries) {
    const int64_t size = query.shape[3] / 2;
    gate = backend_.slice(query, size, size);
    query = backend_.slice(query, 0, size);
  }
  Value key = project("key", layer, x);
  query = head_norm("query_norm", layer, query);
  key = head_norm("key_norm", layer, key);
  query = rotate(layer, query);
  key = rotate(layer, key);
  const Value mixed = attend(layer, query, key, project("value", layer, x));
  if (!architecture_.gated_queries) return project("out", layer, mixed);
  require_alike(mixed, gate, "the heads' outputs and their gates");
  return project("out", layer,
                 backend_.scale_by_sigmoid(mixed, gate).with_features({mixed.width()}));
}

Value Transformer::latent_attention(int64_t layer, const Value& x) {
  const Value query =
      architecture_.latent->query_rank == 0
          ? project("query", layer, x)
          : project("query_up", layer,
                    norm("query_down_norm", layer, project("query_down", layer, x)));
  // The latent is followed by one rotary key for all heads; each head's key by its value.
  const Value compressed = project("kv_down", layer, x);
  const int64_t rank = conventions_.param("kv_down_norm", layer).outputs[0];
  const int64_t rope = compressed.width() - rank;
  const int64_t plain = query.shape[3] - rope;
  require(
      rope > 0 && plain >= 0, "shape-mismatch",
      fmt::format("a latent of {} and a rotary key do not fit in {} features and query heads of {}",
                  rank, compressed.width(), query.shape[3]));
  const Value shared_key =
      rotate(layer, backend_.slice(compressed, rank, rope).with_features({1, rope}));
  const Value expanded =
      project("kv_up", layer, norm("kv_down_norm", layer, backend_.slice(compressed, 0, rank)));
  require(expanded.shape[3] > plain, "shape-mismatch",
          fmt::format("heads of {} leave no value after a key of {}", expanded.shape[3], plain));
  const Value queries = backend_.join(backend_.slice(query, 0, plain),
                                      rotate(layer, backend_.slice(query, plain, rope)));
  const Value keys = backend_.join(backend_.slice(expanded, 0, plain), shared_key);
  return project(
      "out", layer,
      attend(layer, queries, keys, backend_.slice(expanded, plain, expanded.shape[3] - plain)));
}

std::vector<Value> Transformer::project_parts(const std::string& role, int64_t layer,
                                              const Value& x, int64_t groups, const Shape& sizes) {
  const Value all = project(role, layer, x);
  int64_t expected = 0;
  for (const int64_t size : sizes) expected += size;
  require_equal({expected}, all.features(), conventions_.param(role, layer));
  std::vector<Value> parts;
  int64_t first = 0;
  for (const int64_t size : sizes) {
    parts.push_back(
        backend_.slice(all.with_features({groups, expected / groups}), first, size / groups)
            .with_features({size}));
    first += size / groups;
  }
  return parts;
}

Value Transformer::linear_attention(int64_t layer, const Value& x) {
  const LinearAttention& sizes = *architecture_.linear;
  const int64_t keys = sizes.keys();
  const int64_t values = sizes.values();
  const int64_t heads = sizes.value_heads;
  Value mixed;
  Value gate;
  std::vector<Value> rates;
  if (conventions_.splits_linear_inputs) {
    mixed = project_parts("linear_qkv", layer, x, 1, {2 * keys + values})[0];
    gate = project_parts("linear_z", layer, x, 1, {values})[0];
    for (const char* role : {"linear_b", "linear_a"})
      rates.push_back(project_parts(role, layer, x, 1, {heads})[0]);
  } else {
    const std::vector<Value> parts =
        project_parts("linear_qkvz", layer, x, sizes.key_heads, {keys, keys, values, values});
    mixed = backend_.join(backend_.join(parts[0], parts[1]), parts[2]);
    gate = parts[3];
    rates = project_parts("linear_ba", layer, x, sizes.key_heads, {heads, heads});
  }
  const Param taps = conventions_.param("linear_convolution", layer);
  require_equal(mixed.features(), taps.outputs, taps);
  require_equal({taps.inputs[0], 1}, taps.inputs, taps);
  mixed = backend_.convolve(mixed, taps);

  const Shape key_heads = {sizes.key_heads, sizes.key_dim};
  const Shape value_heads = {heads, sizes.value_dim};
  const DeltaInputs inputs{backend_.slice(mixed, 0, keys).with_features(key_heads),
                           backend_.slice(mixed, keys, keys).with_features(key_heads),
                           backend_.slice(mixed, 2 * keys, values).with_features(value_heads),
                           rates[0],
                           rates[1],
                           conventions_.param("linear_decay", layer),
                           conventions_.param("linear_step_bias", layer)};
  for (const Param* each : {&inputs.log_decay, &inputs.step_bias})
    require_equal({heads}, each->outputs, *each);
  const Value recalled = norm("linear_norm", layer, backend_.delta_rule(inputs));
  return project("linear_out", layer,
                 backend_.gate(gate, recalled.with_features({values}), "silu"));
}

}  // namespace tensorferry
