#pragma once

#include <memory>
#include <optional>
#include <stdexcept>

#include "base/error.h"
#include "formats/tensor.h"
#include "models/architecture.h"

namespace tensorferry {

// An operation was given things that do not fit together.
class Misfit : public InputError {
 public:
  Misfit(std::string kind, const std::string& message, std::string remedy, std::string about = "")
      : InputError(message),
        code(std::move(kind)),
        fix(std::move(remedy)),
        tensor(std::move(about)) {}

  std::string code;
  std::string fix;
  std::string tensor;
  // Filled in on the way up.
  std::string operation;
  int64_t layer = -1;
};

// An activation: [batch, length, features...], float32 in C order. A hollow one has no numbers.
struct Value {
  Shape shape;
  std::shared_ptr<void> memory;

  float* data() const { return static_cast<float*>(memory.get()); }
  int64_t tokens() const { return shape[0] * shape[1]; }
  Shape features() const { return {shape.begin() + 2, shape.end()}; }
  int64_t width() const { return element_count(features()); }
  Value with_features(const Shape& features) const;
};

// One layer's weight, where its own framework keeps it.
struct Param {
  const Tensor* tensor = nullptr;
  Box box;  // One index on each stacking axis.
  // As a matrix. A vector has only outputs.
  Shape inputs;
  Shape outputs;
  bool outputs_first = false;
  size_t output_axis = 0;  // The tensor's axis along which it can be cut into ranges of outputs.
  std::vector<size_t> stacking_axes;
  int64_t layer = -1;
  bool stacked = false;  // The tensor holds other layers too.
  int64_t experts = 0;
  // As MaxText would hold and shard it.
  Shape sharded_shape;
  Strings logical;

  // Outputs [start, start + count) of a matrix with one output axis.
  Param output_range(int64_t start, int64_t count) const;
};

struct Attention {
  int64_t layer = 0;
  double scale = 1;
  int64_t window = 0;
  double cap = 0;
};

struct RoutedExperts {
  Param router;
  std::optional<Param> gate;  // Absent where `up` holds both.
  Param up;
  Param down;
  int64_t per_token = 1;
};

// The operations that models are written in. The caller has checked that the shapes fit.
class Backend {
 public:
  virtual ~Backend() = default;

  // Rows of `table` for the backend's tokens, times `scale`.
  virtual Value embed(const Param& table, double scale) = 0;
  // Over the last axis, times `offset` plus the scale.
  virtual Value rms_norm(const Value& x, const Param& scale, double epsilon, double offset) = 0;
  virtual Value project(const Value& x, const Param& kernel, const std::optional<Param>& bias) = 0;
  // `pairs`: neighbours rotate together, not the two halves.
  virtual Value rotate(const Value& x, const Rotary& rotary, bool pairs) = 0;
  // Causal. Each of [batch, length, heads, size].
  virtual Value attend(const Value& query, const Value& key, const Value& value,
                       const Attention& how) = 0;
  // activation(gate) * up.
  virtual Value gate(const Value& gate, const Value& up, const std::string& activation) = 0;
  virtual Value add(const Value& a, const Value& b) = 0;
  // cap * tanh(x * scale / cap), or without a cap x * scale.
  virtual Value scale_and_cap(const Value& x, double scale, double cap) = 0;

  // These serve latent attention and experts, which only the hollow back end has.
  // A value of other features that is cut from, or joined of, existing ones.
  virtual Value rearrange(const Value& x, const Shape& features);
  virtual Value run_experts(const Value& x, const RoutedExperts& experts);
};

}  // namespace tensorferry
