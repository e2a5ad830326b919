#pragma once

#include "forward/conventions/conventions.h"

namespace tensorferry {

// One step of the pass. Within a layer each takes the output of the one before.
struct Stage {
  std::string block;  // "norm", "attention" or "mlp".
  std::string role;   // Which norm; else the block again.
  int64_t layer = -1;
  bool joins_residual = false;  // Its output is added to the stream, which the next stage takes.
};

// The model code of every family, written once over a back end. Sizes come from the weights, and
// behaviour from the architecture. Throws a ShapeError, naming the operation, where shapes
// disagree.
class Transformer {
 public:
  Transformer(const Architecture& architecture, const Conventions& conventions, Backend& backend);

  Value embed();
  // All layers, then the final norm.
  const std::vector<Stage>& stages() const { return stages_; }
  Value run(const Stage& stage, const Value& x);
  // The embedding and every stage.
  Value hidden_states();

  int64_t vocabulary() const;
  // Of ids [first, first + count), from the final norm's output.
  Value logits(const Value& hidden, int64_t first, int64_t count);

 private:
  Value norm(const std::string& role, int64_t layer, const Value& x);
  Affine affine(const std::string& role, int64_t layer, bool has_bias) const;
  Value project(const std::string& role, int64_t layer, const Value& x);
  // Cuts the outputs into parts of these sizes. Each of `groups` holds its share of all in turn.
  std::vector<Value> project_parts(const std::string& role, int64_t layer, const Value& x,
                                   int64_t groups, const Shape& sizes);

  Value attention(int64_t layer, const Value& x);
  Value latent_attention(int64_t layer, const Value& x);
  Value linear_attention(int64_t layer, const Value& x);
  Value head_norm(const std::string& role, int64_t layer, const Value& x);
  Value attend(int64_t layer, const Value& query, const Value& key, const Value& value);
  Value rotate(int64_t layer, const Value& x);

  Value mlp(const std::string& prefix, int64_t layer, const Value& x);
  RoutedExperts routed_experts(int64_t layer, const Value& x) const;
  Value mixture(int64_t layer, const Value& x);
  Param head() const;

  const Architecture& architecture_;
  const Conventions& conventions_;
  Backend& backend_;
  std::vector<Stage> stages_;
};

}  // namespace tensorferry
