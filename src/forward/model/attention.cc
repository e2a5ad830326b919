// Grouped and latent attention in the model code.

#include <cmath>

#include "forward/model/requirements.h"
#include "forward/model/transformer.h"

namespace tensorferry {

Value Transformer::rotate(int64_t layer, const Value& x, const Rotation& how) {
  return operation("rotary embedding", layer, [&] {
    require(how.width % 2 == 0 && how.first >= 0 && how.first + how.width <= x.shape.back(),
            "shape-mismatch", fmt::format("a head of {} cannot be rotated in pairs", how.width),
            "head_dim must be even.");
    return backend_.rotate(x, how);
  });
}

Value Transformer::rotate(int64_t layer, const Value& x) {
  if (!spec(layer).has_rope) return x;
  const Rope& rope = spec(layer).rope;
  const double share = rope.type == kProportionalRope ? 1 : rope.partial_rotary_factor;
  const auto width = static_cast<int64_t>(static_cast<double>(x.shape.back()) * share);
  return rotate(layer, x, {&rope, conventions_.rope_pairs, 0, width});
}

Value Transformer::attend(int64_t layer, const Value& query, const Value& key, const Value& value,
                          Attention how) {
  const int64_t heads = query.shape[2];
  const int64_t kv_heads = key.shape[2];
  require(kv_heads > 0 && heads % kv_heads == 0, "head-count",
          fmt::format("{} query heads cannot be shared out among {} KV heads", heads, kv_heads),
          "base_num_query_heads must be a multiple of base_num_kv_heads.");
  require(value.shape[2] == kv_heads, "head-count",
          fmt::format("there are {} key heads but {} value heads", kv_heads, value.shape[2]));
  require(query.shape[3] == key.shape[3], "shape-mismatch",
          fmt::format("query heads are {} wide but key heads {}", query.shape[3], key.shape[3]));
  const LayerSpec& own = spec(layer);
  how.layer = layer;
  how.scale = conventions_.scales_scores ? 1 / std::sqrt(own.query_scalar) : 1;
  how.window = own.window;
  how.is_chunked = own.is_chunked;
  how.cap = own.attention_cap;
  if (own.has_sinks()) {
    how.sinks = conventions_.param(Role::kSinks, layer);
    require_equal({heads}, how.sinks->outputs, *how.sinks);
  }
  return backend_.attend(query, key, value, how);
}

Value Transformer::head_norm(const Role& role, int64_t layer, const Value& x) {
  const QkNorm kind = spec(layer).grouped()->qk_norm;
  if (kind == QkNorm::kNone) return x;
  // Llama 4 has it after RoPE, which keeps the length of a head.
  if (kind == QkNorm::kWithoutScale)
    return backend_.rms_norm(x, std::nullopt, architecture_.epsilon, 0);
  if (kind == QkNorm::kPerHead) return norm(role, layer, x);
  return norm(role, layer, x.with_features({x.width()})).with_features(x.features());
}

Activations::KeysAndValues Transformer::keys_and_values(int64_t layer, const Value& x) {
  const GroupedAttention& attention = *spec(layer).grouped();
  Value key = project(Role::kKey, layer, x, attention.qkv_bias);
  Value value = attention.k_eq_v ? key : Value();
  key = head_norm(Role::kKeyNorm, layer, key);
  key = rotate(layer, key);
  if (!attention.k_eq_v) value = project(Role::kValue, layer, x, attention.qkv_bias);
  if (attention.value_norm == ValueNorm::kWithScale) value = norm(Role::kValueNorm, layer, value);
  if (attention.value_norm == ValueNorm::kWithoutScale)
    value = backend_.rms_norm(value, std::nullopt, architecture_.epsilon, 0);
  return {key, value};
}

Value Transformer::grouped_attention(int64_t layer, Activations& state) {
  const GroupedAttention& attention = *spec(layer).grouped();
  Value query = project(Role::kQuery, layer, state.x, attention.qkv_bias);
  Value gate;
  if (attention.gated) {
    const int64_t size = query.shape[3] / 2;
    gate = backend_.slice(query, size, size);
    query = backend_.slice(query, 0, size);
  }
  query = head_norm(Role::kQueryNorm, layer, query);
  query = rotate(layer, query);
  if (const auto& tuning = spec(layer).temperature)
    query = backend_.tune_temperature(query, *tuning);
  const std::optional<int64_t> source = attention.kv_shared_layer;
  require(!source || state.shared_kv.contains(*source), "shape-mismatch",
          "the layer whose keys and values this one shares has left none",
          "Correct num_kv_shared_layers.");
  Activations::KeysAndValues kv =
      source ? state.shared_kv.at(*source) : keys_and_values(layer, state.x);
  if (kv_sources_.contains(layer)) state.shared_kv[layer] = kv;
  Attention how;
  if (const auto& indexer = spec(layer).indexer)
    how = {.selected = select_blocks(layer, state.x), .block_size = indexer->block_size};
  const Value mixed = attend(layer, query, kv.key, std::exchange(kv.value, {}), how);
  if (!attention.gated) return project(Role::kOut, layer, mixed, attention.out_bias);
  require_alike(mixed, gate, "the heads' outputs and their gates");
  return project(Role::kOut, layer,
                 backend_.scale_by_sigmoid(mixed, gate).with_features({mixed.width()}));
}

Value Transformer::latent_attention(int64_t layer, Activations& state) {
  const Value& x = state.x;
  const LatentAttention& latent = *spec(layer).latent();
  Value query;
  Attention how;
  if (latent.q_lora_rank == 0) {
    query = project(Role::kQuery, layer, x);
  } else {
    const Value query_latent =
        norm(Role::kQueryDownNorm, layer, project(Role::kQueryDown, layer, x));
    query = project(Role::kQueryUp, layer, query_latent);
    if (const auto& indexer = spec(layer).indexer)
      how.selected = indexer->shared_layer ? state.selected : select_keys(layer, x, query_latent);
    if (shares_indexers_) state.selected = how.selected;
  }
  // The latent is followed by one RoPE key for all heads; each head's key by its value.
  const Value compressed = project(Role::kKvDown, layer, x);
  const int64_t rank = conventions_.param(Role::kKvDownNorm, layer).outputs[0];
  const int64_t rope = compressed.width() - rank;
  const int64_t plain = query.shape[3] - rope;
  require(
      rope > 0 && plain >= 0, "shape-mismatch",
      fmt::format("a latent of {} and a RoPE key do not fit in {} features and query heads of {}",
                  rank, compressed.width(), query.shape[3]));
  const Value shared_key =
      rotate(layer, backend_.slice(compressed, rank, rope).with_features({1, rope}));
  const Value expanded = project(
      Role::kKvUp, layer, norm(Role::kKvDownNorm, layer, backend_.slice(compressed, 0, rank)));
  require(expanded.shape[3] > plain, "shape-mismatch",
          fmt::format("heads of {} leave no value after a key of {}", expanded.shape[3], plain));
  const Value queries = backend_.join(backend_.slice(query, 0, plain),
                                      rotate(layer, backend_.slice(query, plain, rope)));
  const Value keys = backend_.join(backend_.slice(expanded, 0, plain), shared_key);
  const Value mixed =
      attend(layer, queries, keys, backend_.slice(expanded, plain, expanded.shape[3] - plain), how);
  if (!latent.gated) return project(Role::kOut, layer, mixed);
  const Value gate = project(Role::kAttentionGate, layer, x);
  require_alike(mixed, gate, "the heads' outputs and their gates");
  return project(Role::kOut, layer, backend_.scale_by_sigmoid(mixed, gate));
}

std::vector<Value> Transformer::project_parts(const Role& role, int64_t layer, const Value& x,
                                              int64_t groups, const Shape& sizes) {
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

}  // namespace tensorferry
