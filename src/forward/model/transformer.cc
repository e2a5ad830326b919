#include "forward/model/transformer.h"

#include <cmath>
#include <numbers>

#include "forward/model/requirements.h"

namespace tensorferry {

std::string name_of(Block block) {
  constexpr const char* kNames[] = {"embedding",
                                    "per_layer_embedding",
                                    "norm",
                                    "attention",
                                    "mlp",
                                    "per_layer_input",
                                    "layer_scalar",
                                    "hyper_connection_input",
                                    "hyper_connection_output",
                                    "residual",
                                    "ngram_embedding",
                                    "head"};
  return kNames[static_cast<size_t>(block)];
}

std::string Stage::name() const {
  if (block == Block::kNorm) return role.name();
  return role.module.empty() ? name_of(block) : role.module + "_" + name_of(block);
}

Transformer::Transformer(const Architecture& architecture, const Conventions& conventions,
                         Backend& backend)
    : architecture_(architecture), conventions_(conventions), backend_(backend) {
  for (const LayerSpec& layer : architecture.layers) {
    if (layer.grouped() != nullptr && layer.grouped()->kv_shared_layer)
      kv_sources_.insert(*layer.grouped()->kv_shared_layer);
    shares_indexers_ |= layer.indexer && layer.indexer->shared_layer;
  }
  for (int64_t layer = 0; layer < architecture.depth(); ++layer) add_stages(layer);
  if (architecture.hyper_connections)
    stages_.push_back(
        {Block::kHyperInput, -1, Stage::kToNextStage, {Role::kHyperPre, Role::kOfHead}});
  if (architecture.attn_res_block_size > 0)
    stages_.push_back({Block::kAttentionResidual,
                       -1,
                       Stage::kToNextStage,
                       {Role::kResidualScore, Role::kOfHead},
                       true});
  // Gated residuals have normalised the streams already.
  if (architecture.hyper_connections && architecture.hyper_connections->low_rank > 0) return;
  stages_.push_back({Block::kNorm, -1, Stage::kToNextStage, Role::kFinalNorm});
}

void Transformer::add_stages(int64_t layer) {
  const LayerSpec& own = spec(layer);
  const auto add_norm = [&](bool has_it, Role::Kind role, Stage::Output output) {
    if (has_it) stages_.push_back({Block::kNorm, layer, output, role});
  };
  const bool has_streams = architecture_.hyper_connections.has_value();
  const Stage::Output last = has_streams ? Stage::kToNextStage : Stage::kAddedToStream;
  const auto add_block = [&](Block block, bool has_post_norm, Role::Kind post_norm,
                             bool has_side_inputs) {
    stages_.push_back(
        {block, layer, has_post_norm ? Stage::kToNextStage : last, {}, has_side_inputs});
    add_norm(has_post_norm, post_norm, last);
  };
  const auto read_streams = [&](const char* of) {
    if (architecture_.attn_res_block_size > 0)
      stages_.push_back({Block::kAttentionResidual,
                         layer,
                         Stage::kToNextStage,
                         {Role::kResidualScore, of},
                         true});
    if (has_streams)
      stages_.push_back({Block::kHyperInput, layer, Stage::kToNextStage, {Role::kHyperPre, of}});
  };
  const auto write_streams = [&](const char* of) {
    if (has_streams)
      stages_.push_back(
          {Block::kHyperOutput, layer, Stage::kBecomesStream, {Role::kHyperPost, of}, true});
  };
  const bool shares_kv = own.grouped() != nullptr && own.grouped()->kv_shared_layer;
  if (const auto& ngrams = architecture_.ngram_embedding; ngrams && ngrams->layer == layer)
    stages_.push_back({Block::kNgramEmbedding, layer, Stage::kAddedToStream});
  read_streams(Role::kOfAttention);
  add_norm(own.norms.before_blocks, Role::kAttentionNorm, Stage::kToNextStage);
  add_block(Block::kAttention, own.norms.after_attention, Role::kPostAttentionNorm,
            shares_kv || kv_sources_.contains(layer) || shares_indexers_);
  write_streams(Role::kOfAttention);
  read_streams(Role::kOfMlp);
  // An MLP and experts that stand side by side each normalise the stream themselves.
  add_norm(own.norms.before_blocks && !(own.experts && own.mlp > 0), Role::kMlpNorm,
           Stage::kToNextStage);
  add_block(Block::kMlp, own.norms.after_mlp, Role::kPostMlpNorm, false);
  write_streams(Role::kOfMlp);
  if (architecture_.per_layer_input)
    add_block(Block::kPerLayerInput, true, Role::kPostPerLayerInputNorm, true);
  if (own.has_layer_scalar) stages_.push_back({Block::kLayerScalar, layer, Stage::kBecomesStream});
}

Activations Transformer::embed() {
  const Value embedded = operation("embedding", -1, [&] {
    return backend_.embed(conventions_.param(Role::kEmbedding, -1),
                          conventions_.embedding_scale * architecture_.multipliers.embedding);
  });
  if (const auto& hyper = architecture_.hyper_connections) {
    Value streams = embedded;
    for (int64_t stream = 1; stream < hyper->streams; ++stream)
      streams = backend_.join(streams, embedded);
    return {streams, streams};
  }
  if (!architecture_.per_layer_input) return {embedded, embedded};
  return {embedded, embedded,
          operation("per layer embedding", -1, [&] { return embed_per_layer(embedded); })};
}

// Half of each layer's input is looked up by the token, and half is projected from its embedding.
Value Transformer::embed_per_layer(const Value& embedded) {
  const int64_t size = architecture_.per_layer_input->size;
  const Param table = conventions_.param(Role::kPerLayerEmbedding, -1);
  require_equal({architecture_.depth() * size}, table.inputs, table);
  Value projected = project(Role::kPerLayerModelProjection, -1, embedded);
  require_equal(projected.features(), table.inputs, table);
  projected = backend_.scale_and_cap(projected, 1 / std::sqrt(embedded.width()), 0);
  projected = norm(Role::kPerLayerProjectionNorm, -1,
                   projected.with_features({architecture_.depth(), size}));
  const Value sum =
      backend_.add(backend_.embed(table, std::sqrt(size)), projected.with_features(table.inputs));
  return backend_.scale_and_cap(sum, 1 / std::numbers::sqrt2, 0);
}

Value Transformer::per_layer_input(int64_t layer, const Activations& state) {
  const int64_t size = architecture_.per_layer_input->size;
  require(state.per_layer_inputs.memory &&
              state.per_layer_inputs.width() == architecture_.depth() * size,
          "shape-mismatch", "the per-layer inputs are of another size");
  const Value gate = project(Role::kPerLayerInputGate, layer, state.x);
  const Value input = backend_.slice(state.per_layer_inputs, layer * size, size);
  require_alike(gate, input, "the layer's input and its gate");
  return project(Role::kPerLayerProjection, layer,
                 backend_.gate(gate, input, architecture_.activation));
}

Value Transformer::output_of(const Stage& stage, Activations& state) {
  const int64_t layer = stage.layer;
  switch (stage.block) {
    case Block::kNorm:
      return norm(stage.role, layer, state.x);
    case Block::kAttentionResidual:
      return attention_residual(layer, stage.role.module, state);
    case Block::kNgramEmbedding:
      return ngram_embedding(layer, state.x);
    case Block::kHyperInput:
      return hyper_input(layer, stage.role.module, state.x);
    case Block::kHyperOutput:
      return hyper_output(layer, stage.role.module, state);
    case Block::kMlp:
      return feed_forward(layer, state.x);
    case Block::kPerLayerInput:
      return per_layer_input(layer, state);
    case Block::kLayerScalar:
      return multiply(Role::kLayerScalar, layer, state.x);
    default:
      break;
  }
  if (const LinearAttention* linear = spec(layer).linear())
    return linear->decays_by_channel ? delta_attention(layer, state.x)
                                     : linear_attention(layer, state.x);
  if (spec(layer).latent() != nullptr) return latent_attention(layer, state);
  if (spec(layer).compressed() != nullptr) return compressed_attention(layer, state.x);
  return grouped_attention(layer, state);
}

void Transformer::run(const Stage& stage, Activations& state) {
  state.x = operation(stage.name(), stage.layer, [&] {
    Value y = output_of(stage, state);
    if (!stage.role.is_of_hyper_connection())
      require_alike(state.x, y, "the residual stream and what is added to it");
    return y;
  });
}

void Transformer::finish(const Stage& stage, Activations& state) {
  if (stage.block == Block::kAttentionResidual && stage.role.module == Role::kOfAttention &&
      stage.layer % architecture_.attn_res_block_size == 0)
    state.earlier_streams.push_back(std::exchange(state.stream, {}));
  if (stage.output == Stage::kAddedToStream && state.stream.memory) {
    const double share = architecture_.multipliers.residual;
    state.x = backend_.add(state.stream,
                           share == 1 ? state.x : backend_.scale_and_cap(state.x, share, 0));
  }
  if (stage.output != Stage::kToNextStage) state.stream = state.x;
}

Value Transformer::hidden_states() {
  Activations state = embed();
  for (const Stage& stage : stages_) {
    run(stage, state);
    finish(stage, state);
  }
  return state.x;
}

Param Transformer::head() const {
  return operation("logits", -1, [&] {
    return conventions_.param(architecture_.tied ? Role::kEmbedding : Role::kHead, -1);
  });
}

int64_t Transformer::vocabulary() const { return head().outputs[0]; }

Value Transformer::logits(const Value& hidden, int64_t first, int64_t count) {
  return operation("logits", -1, [&] {
    const Param kernel = head();
    require_equal(hidden.features(), kernel.inputs, kernel);
    const int64_t rows = conventions_.param(Role::kEmbedding, -1).outputs[0];
    require(kernel.outputs[0] == rows, "shape-mismatch",
            fmt::format("the head gives {} logits, but the embedding has {} tokens",
                        kernel.outputs[0], rows));
    Value raw = backend_.project(hidden, kernel.output_range(first, count), {});
    const double scale = conventions_.logit_scale / architecture_.multipliers.logits_scaling;
    if (scale == 1 && architecture_.logit_cap == 0) return raw;
    return backend_.scale_and_cap(raw, scale, architecture_.logit_cap);
  });
}

Value Transformer::norm(const Role& role, int64_t layer, const Value& x) {
  return operation(role.name(), layer, [&] {
    const Param scale = conventions_.param(role, layer);
    require_equal({x.shape.back()}, scale.outputs, scale);
    const bool is_of_latent = spec(layer).latent() != nullptr &&
                              (role == Role::kQueryDownNorm || role == Role::kKvDownNorm);
    // Linear attention's own norm is a plain one.
    return backend_.rms_norm(x, scale,
                             is_of_latent ? spec(layer).latent()->epsilon : architecture_.epsilon,
                             role == Role::kLinearNorm ? 0 : conventions_.norm_offset);
  });
}

Value Transformer::multiply(const Role& role, int64_t layer, const Value& x) {
  const Param factors = conventions_.param(role, layer);
  require_equal({role == Role::kLayerScalar ? 1 : x.width()}, factors.outputs, factors);
  return backend_.multiply(x, factors);
}

Affine Transformer::affine(const Role& role, int64_t layer, bool has_bias) const {
  Affine found{conventions_.param(role, layer)};
  if (has_bias) found.bias = conventions_.param(role.bias(), layer);
  return found;
}

Value Transformer::project(const Role& role, int64_t layer, const Value& x, bool has_bias) {
  return operation(role.name() + " projection", layer, [&] {
    const Affine weights = affine(role, layer, has_bias);
    require_equal(x.features(), weights.kernel.inputs, weights.kernel);
    if (weights.bias) require_equal(weights.kernel.outputs, weights.bias->outputs, *weights.bias);
    return backend_.project(x, weights.kernel, weights.bias);
  });
}

}  // namespace tensorferry
