#pragma once

#include <memory>
#include <optional>
#include <stdexcept>

#include "base/error.h"
#include "formats/tensor.h"
#include "model/architecture.h"

namespace tensorferry {

// An operation was given things that do not fit together.
class ShapeError : public InputError {
 public:
  ShapeError(std::string kind, const std::string& message, std::string remedy,
             std::string about = "")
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
  bool is_of_mesh = false;  // The shapes agree, but the mesh does not divide them.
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
  // Where it stands for all experts: their axis, or else a tensor for each.
  int64_t experts = 0;
  size_t expert_axis = 0;
  int64_t expert_extent = 1;  // Of each on that axis. Flat experts have their rows there.
  std::vector<const Tensor*> expert_tensors;
  // As MaxText would hold and shard it.
  Shape sharded_shape;
  Strings logical;
  // Each entry of the output axis is a matrix of its own, as in Gemma's [heads, inputs, head].
  bool has_matrix_per_head = false;

  // Outputs [start, start + count) of a matrix with one output axis.
  Param output_range(int64_t start, int64_t count) const;
  Param of_expert(int64_t expert) const;
};

struct Attention {
  int64_t layer = 0;
  double scale = 1;
  int64_t window = 0;
  double cap = 0;
  std::optional<Param> sinks;
  bool is_chunked = false;
  // Entries that are both key and value, each for `compress_ratio` tokens. A query sees those whose
  // tokens are not after it. With a cache, these are only the new ones.
  Value compressed;
  int64_t compress_ratio = 0;
  // For each query, the numbers of the compressed entries, or else of the keys, that it may see.
  Value selected;
  // Above 1, those number blocks of keys, and a query also sees the block that is not yet whole.
  int64_t block_size = 1;
};

struct Rotation {
  const Rope* rope = nullptr;
  bool pairs = false;  // Neighbours go together, and not the two halves.
  int64_t first = 0;   // This and the next are the range of the last axis that turns.
  int64_t width = 0;
  int64_t compress_ratio = 1;  // The rows are entries, at the position of each one's first token.
  bool is_inverse = false;
};

struct IndexerInputs {
  Value query;    // [batch, length, heads, size]
  Value keys;     // One for all heads.
  Value weights;  // Of each head's score. Without them, the heads count alike.
  int64_t layer = 0;
  int64_t top_k = 0;
  int64_t compress_ratio = 1;
};

struct CompressorInputs {
  Value kv;
  Value gate;
  Param position_bias;  // A row for each token of a group.
  bool overlaps = false;
};

// A matrix, and its bias if it has one.
struct Affine {
  Param kernel;
  std::optional<Param> bias;
};

// Where the gate lies among an expert's outputs.
enum class GatePlace : uint8_t { kApart, kFirstHalf, kEvenColumns };

struct RoutedExperts {
  Affine router;
  GatePlace gate_place = GatePlace::kApart;
  Affine gate;  // Unless it is apart, the same as `up`.
  Affine up;
  Affine down;
  const Experts* experts = nullptr;
  std::string activation;
  std::optional<Param> per_expert_scale;  // Of each expert's output.
  std::optional<Param> hash_table;
};

// The inputs of the gated delta rule. The first three are [batch, length, heads, size].
struct DeltaInputs {
  Value query;
  Value key;
  Value value;
  Value strength;  // For each value head, before its sigmoid.
  Value step;  // Before its bias and softplus, for each value head or for each channel of its key.
  Param log_decay;
  Param step_bias;
  double gate_lower_bound = 0;
};

// The operations that models are written in. The caller has checked that the shapes fit.
class Backend {
 public:
  virtual ~Backend() = default;

  // Rows of `table` for the backend's tokens, times `scale`.
  virtual Value embed(const Param& table, double scale) = 0;
  // Over the last axis, times `offset` plus the scale if there is one.
  virtual Value rms_norm(const Value& x, const std::optional<Param>& scale, double epsilon,
                         double offset) = 0;
  virtual Value project(const Value& x, const Param& kernel, const std::optional<Param>& bias) = 0;
  virtual Value layer_norm(const Value& x, const Param& scale, const Param& bias,
                           double epsilon) = 0;
  virtual Value rotate(const Value& x, const Rotation& how) = 0;
  virtual Value tune_temperature(const Value& query, const TemperatureTuning& how) = 0;
  // Causal. Each of [batch, length, heads, size].
  virtual Value attend(const Value& query, const Value& key, const Value& value,
                       const Attention& how) = 0;
  // activation(gate) * up.
  virtual Value gate(const Value& gate, const Value& up, const std::string& activation) = 0;
  virtual Value add(const Value& a, const Value& b) = 0;
  virtual Value add_bias(const Value& x, const Param& bias) = 0;
  virtual Value clamp(const Value& x, double low, double high) = 0;
  // By one factor, or by one for each feature.
  virtual Value multiply(const Value& x, const Param& factors) = 0;
  // cap * tanh(x * scale / cap), or without a cap x * scale.
  virtual Value scale_and_cap(const Value& x, double scale, double cap) = 0;

  // x * sigmoid(gate), where the gate has x's features or just one.
  virtual Value scale_by_sigmoid(const Value& x, const Value& gate) = 0;

  // A range of the last axis.
  virtual Value slice(const Value& x, int64_t first, int64_t count) = 0;
  // Along the last axis. A `b` with one head is repeated for each of a's.
  virtual Value join(const Value& a, const Value& b) = 0;

  // Gives an `Attention::selected`, which ends in -1s where a query has too few to choose from.
  virtual Value select_keys(const IndexerInputs& inputs) = 0;
  // One row for each group of tokens that is complete: their mean under a softmax of the gates.
  virtual Value compress(const CompressorInputs& inputs) = 0;

  // The mean of each block of tokens that is complete.
  virtual Value pool_blocks(const Value& x, int64_t layer, int64_t block_size) = 0;

  // For each head, the row that the backend's last tokens hash to. The table is in one or more
  // parts.
  virtual Value embed_ngrams(const std::vector<Param>& table, const Architecture& architecture) = 0;
  // `value` for each of the [streams, size], times a sigmoid of how well its key and query agree.
  virtual Value gate_by_agreement(const Value& key, const Value& query, const Value& value) = 0;
  // Under a softmax of one score for each.
  virtual Value weighted_mean(const std::vector<Value>& values,
                              const std::vector<Value>& scores) = 0;

  // Streams lie one after the other on the last axis. `pre`, `post` and `res` are logits.
  virtual Value collapse_streams(const Value& streams, const Value& pre,
                                 const HyperConnections& how) = 0;
  // Adds `x` to each. Without `res`, the streams are not mixed with each other.
  virtual Value spread_over_streams(const Value& streams, const Value& x, const Value& post,
                                    const Value& res, const HyperConnections& how) = 0;

  // SiLU of a causal convolution of each feature with its own taps.
  virtual Value convolve(const Value& x, const Param& taps, int64_t dilation) = 0;
  virtual Value delta_rule(const DeltaInputs& inputs) = 0;
  virtual Value run_experts(const Value& x, const Value& router_input,
                            const RoutedExperts& experts) = 0;
};

}  // namespace tensorferry
