// The indexer and compressed attention in the model code.

#include "forward/model/requirements.h"
#include "forward/model/transformer.h"

namespace tensorferry {

Value Transformer::select_keys(int64_t layer, const Value& x, const Value& query_latent) {
  return operation("indexer", layer, [&] {
    const LayerSpec& own = spec(layer);
    const Indexer& indexer = *own.indexer;
    const CompressedAttention* compressed = own.compressed();
    IndexerInputs inputs{.weights = project(Role::kIndexerWeights, layer, x),
                         .layer = layer,
                         .top_k = indexer.top_k};
    if (compressed != nullptr) {
      inputs.keys = compress(layer, x, Role::kOfIndexer);
      inputs.compress_ratio = compressed->compress_ratio;
    } else {
      const Value key = project(Role::kIndexerKey, layer, x);
      const Affine norm = affine(Role::kIndexerKeyNorm, layer, true);
      for (const Param* each : {&norm.kernel, &*norm.bias})
        require_equal(key.features(), each->outputs, *each);
      inputs.keys = backend_.layer_norm(key, norm.kernel, *norm.bias, indexer.epsilon);
    }
    const int64_t heads = inputs.weights.width();
    const int64_t size = inputs.keys.width();
    const Value query = project(Role::kIndexerQuery, layer, query_latent);
    require(query.width() == heads * size, "shape-mismatch",
            fmt::format("the indexer's queries are {} wide, and not {} heads of {}", query.width(),
                        heads, size));
    const int64_t width =
        compressed != nullptr ? compressed->qk_rope_head_dim : own.latent()->qk_rope_head_dim;
    const Rotation rotation{&own.rope, indexer.rope_interleave,
                            indexer.rotates_end ? size - width : 0, width};
    inputs.query = rotate(layer, query.with_features({heads, size}), rotation);
    if (compressed == nullptr) inputs.keys = rotate(layer, inputs.keys, rotation);
    return backend_.select_keys(inputs);
  });
}

Value Transformer::select_blocks(int64_t layer, const Value& x) {
  return operation("indexer", layer, [&] {
    const LayerSpec& own = spec(layer);
    const Indexer& indexer = *own.indexer;
    const int64_t size = indexer.head_dim;
    const std::vector<Value> parts =
        project_parts(Role::kIndexerQuery, layer, x, 1, {indexer.heads * size, size});
    Rotation rotation{&own.rope, false, 0,
                      static_cast<int64_t>(static_cast<double>(own.heads().head_dim) *
                                           own.rope.partial_rotary_factor)};
    const Value query = rotate(
        layer, norm(Role::kIndexerQueryNorm, layer, parts[0].with_features({indexer.heads, size})),
        rotation);
    rotation.compress_ratio = indexer.block_size;
    const Value keys = rotate(layer,
                              norm(Role::kIndexerKeyNorm, layer,
                                   backend_.pool_blocks(parts[1], layer, indexer.block_size)),
                              rotation);
    return backend_.select_keys({query, keys, {}, layer, indexer.top_k, indexer.block_size});
  });
}

Value Transformer::compress(int64_t layer, const Value& x, const char* of) {
  return operation("compressor", layer, [&] {
    const CompressedAttention& own = *spec(layer).compressed();
    const CompressorInputs inputs{project({Role::kCompressorKv, of}, layer, x),
                                  project({Role::kCompressorGate, of}, layer, x),
                                  conventions_.param({Role::kCompressorPositions, of}, layer),
                                  own.overlaps};
    require_alike(inputs.kv, inputs.gate, "the compressor's values and their gates");
    require_equal(inputs.kv.features(), inputs.position_bias.inputs, inputs.position_bias);
    require_equal({own.compress_ratio}, inputs.position_bias.outputs, inputs.position_bias);
    const Value entries = norm({Role::kCompressorNorm, of}, layer, backend_.compress(inputs));
    return rotate(layer, entries,
                  {&spec(layer).rope, true, entries.width() - own.qk_rope_head_dim,
                   own.qk_rope_head_dim, own.compress_ratio});
  });
}

// Each group of heads has a matrix of its own.
Value Transformer::project_groups(int64_t layer, const Value& x) {
  return operation("grouped out projection", layer, [&] {
    const int64_t groups = spec(layer).compressed()->o_groups;
    const Param all = conventions_.param(Role::kOutDown, layer);
    const bool is_stack = all.experts > 0;
    require(is_stack ? all.experts == groups : all.outputs[0] % groups == 0, "shape-mismatch",
            fmt::format("{} is not {} groups", all.tensor->name, groups), "Correct o_groups.");
    const int64_t size = all.inputs[0];
    require(
        groups * size == x.width(), "shape-mismatch",
        fmt::format("{} groups of {} do not take the heads' {} features", groups, size, x.width()));
    const int64_t rank = is_stack ? all.outputs[0] : all.outputs[0] / groups;
    Value out;
    for (int64_t group = 0; group < groups; ++group) {
      const Value part = backend_.project(
          backend_.slice(x.with_features({x.width()}), group * size, size),
          is_stack ? all.of_expert(group) : all.output_range(group * rank, rank), {});
      out = group == 0 ? part : backend_.join(out, part);
    }
    return out;
  });
}

// The keys are also the values, so the output is turned back by the query's own position.
Value Transformer::compressed_attention(int64_t layer, const Value& x) {
  const CompressedAttention& own = *spec(layer).compressed();
  const Value query_latent = norm(Role::kQueryDownNorm, layer, project(Role::kQueryDown, layer, x));
  Value query = backend_.rms_norm(project(Role::kQueryUp, layer, query_latent), std::nullopt,
                                  architecture_.epsilon, 0);
  Rotation rotation{&spec(layer).rope, true, query.shape[3] - own.qk_rope_head_dim,
                    own.qk_rope_head_dim};
  query = rotate(layer, query, rotation);
  const Value kv =
      rotate(layer, norm(Role::kKeyNorm, layer, project(Role::kKey, layer, x)), rotation);
  Attention how{.compress_ratio = own.compress_ratio};
  if (own.compress_ratio > 0) {
    how.compressed = compress(layer, x, "");
    require(how.compressed.width() == query.shape[3], "shape-mismatch",
            fmt::format("compressed entries are {} wide but query heads {}", how.compressed.width(),
                        query.shape[3]));
  }
  if (spec(layer).indexer) how.selected = select_keys(layer, x, query_latent);
  rotation.is_inverse = true;
  const Value mixed = rotate(layer, attend(layer, query, kv, kv, how), rotation);
  return project(Role::kOut, layer, project_groups(layer, mixed));
}

}  // namespace tensorferry
