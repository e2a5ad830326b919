#include "forward/transformer.h"

#include "base/error.h"

namespace tensorferry {
namespace {

constexpr const char* kOtherSizes =
    "The checkpoint mixes tensors of different sizes. Convert again.";

// Runs one operation, and says which it was if it does not fit.
template <typename Work>
auto operation(const std::string& name, int64_t layer, Work work) {
  try {
    return work();
  } catch (Misfit& misfit) {
    if (misfit.operation.empty()) {
      misfit.operation = replace_all(name, "_", " ");
      misfit.layer = layer;
    }
    throw;
  }
}

void require_equal(const Shape& given, const Shape& needed, const Param& param) {
  if (given == needed) return;
  throw Misfit(
      "shape-mismatch",
      fmt::format("{} is {}, for features of {}, but is given {}", param.tensor->name,
                  format_shape(param.tensor->shape), format_shape(needed), format_shape(given)),
      kOtherSizes, param.tensor->name);
}

void require(bool fits, const std::string& code, const std::string& message,
             const std::string& fix = kOtherSizes) {
  if (!fits) throw Misfit(code, message, fix);
}

void require_alike(const Value& a, const Value& b, const char* what) {
  require(a.shape == b.shape, "shape-mismatch",
          fmt::format("{} are {} and {}", what, format_shape(a.shape), format_shape(b.shape)));
}

}  // namespace

Transformer::Transformer(const Architecture& architecture, const Conventions& conventions,
                         Backend& backend)
    : architecture_(architecture), conventions_(conventions), backend_(backend) {
  for (int64_t layer = 0; layer < architecture.layers; ++layer) {
    for (const std::string block : {"attention", "mlp"}) {
      const bool post_norm =
          block == "mlp" ? architecture.post_mlp_norm : architecture.post_attention_norm;
      stages_.push_back({"norm", block + "_norm", layer, false});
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
    if (stage.block == "attention") {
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
    return backend_.rms_norm(x, scale, architecture_.epsilon, conventions_.norm_offset);
  });
}

Value Transformer::project(const std::string& role, int64_t layer, const Value& x) {
  return operation(role + " projection", layer, [&] {
    const Param kernel = conventions_.param(role, layer);
    require_equal(x.features(), kernel.inputs, kernel);
    std::optional<Param> bias;
    if (architecture_.qkv_bias && is_one_of(role, {"query", "key", "value"})) {
      bias = conventions_.param(role + "_bias", layer);
      require_equal(kernel.outputs, bias->outputs, *bias);
    }
    return backend_.project(x, kernel, bias);
  });
}

Value Transformer::rotate(int64_t layer, const Value& x) {
  return operation("rotary embedding", layer, [&] {
    require(x.shape.back() % 2 == 0, "shape-mismatch",
            fmt::format("a head of {} cannot be rotated in pairs", x.shape.back()),
            "head_dim must be even.");
    const bool sliding = architecture_.windows[layer] > 0;
    return backend_.rotate(x, sliding ? architecture_.window_rotary : architecture_.rotary,
                           conventions_.rotary_pairs);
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
  const Attention how{layer, conventions_.score_scale, architecture_.windows[layer],
                      architecture_.attention_cap};
  return project("out", layer, backend_.attend(query, key, value, how));
}

Value Transformer::attention(int64_t layer, const Value& x) {
  Value query = project("query", layer, x);
  Value key = project("key", layer, x);
  if (architecture_.qk_norm) {
    query = norm("query_norm", layer, query);
    key = norm("key_norm", layer, key);
  }
  query = rotate(layer, query);
  key = rotate(layer, key);
  return attend(layer, query, key, project("value", layer, x));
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
  const int64_t rotary = compressed.width() - rank;
  const int64_t plain = query.shape[3] - rotary;
  require(
      rotary > 0 && plain >= 0, "shape-mismatch",
      fmt::format("a latent of {} and a rotary key do not fit in {} features and query heads of {}",
                  rank, compressed.width(), query.shape[3]));
  rotate(layer, backend_.rearrange(compressed, {1, rotary}));
  const Value expanded =
      project("kv_up", layer, norm("kv_down_norm", layer, backend_.rearrange(compressed, {rank})));
  const int64_t heads = expanded.shape[2];
  require(expanded.shape[3] > plain, "shape-mismatch",
          fmt::format("heads of {} leave no value after a key of {}", expanded.shape[3], plain));
  return attend(layer, query, backend_.rearrange(expanded, {heads, plain + rotary}),
                backend_.rearrange(expanded, {heads, expanded.shape[3] - plain}));
}

Value Transformer::mlp(const std::string& prefix, int64_t layer, const Value& x) {
  const Value up = project(prefix + "up", layer, x);
  const Value gate = conventions_.gated_mlp ? project(prefix + "gate", layer, x) : up;
  require_alike(gate, up, "the gate and up projections");
  return project(prefix + "down", layer, backend_.gate(gate, up, architecture_.activation));
}

Value Transformer::mixture(int64_t layer, const Value& x) {
  const Value routed = operation("routed experts", layer, [&] {
    const auto param = [&](const char* role) { return conventions_.param(role, layer); };
    RoutedExperts experts{param("router"), param("expert_gate"), param("expert_up"),
                          param("expert_down"), architecture_.experts->per_token};
    const int64_t count = experts.router.outputs[0];
    for (const Param& each : {*experts.gate, experts.up, experts.down}) {
      require(each.experts == count, "shape-mismatch",
              fmt::format("the router chooses among {} experts, but {} has {}", count,
                          each.tensor->name, each.experts));
    }
    require(experts.per_token <= count, "expert-count",
            fmt::format("each token is sent to {} of only {} experts", experts.per_token, count),
            "Lower num_experts_per_tok.");
    const Experts& routing = *architecture_.experts;
    require(routing.groups <= 1 ||
                (count % routing.groups == 0 && routing.groups_per_token <= routing.groups),
            "expert-count",
            fmt::format("{} experts cannot be routed through {} of {} equal groups", count,
                        routing.groups_per_token, routing.groups),
            "n_routing_groups must divide num_experts, and be at least topk_routing_group.");
    for (const Param& each : {experts.router, *experts.gate, experts.up})
      require_equal(x.features(), each.inputs, each);
    require_equal(experts.gate->outputs, experts.up.outputs, experts.up);
    require_equal(x.features(), experts.down.outputs, experts.down);
    if (experts.gate->tensor == experts.up.tensor) experts.gate.reset();
    // The inputs' kernels may be padded.
    const int64_t width = experts.up.outputs[0] / (experts.gate ? 1 : 2);
    if (width < experts.down.inputs[0]) require_equal({width}, experts.down.inputs, experts.down);
    return backend_.run_experts(x, experts);
  });
  const Value shared = mlp("shared_", layer, x);
  require_alike(routed, shared, "the routed and the shared experts' outputs");
  return backend_.add(routed, shared);
}

}  // namespace tensorferry
