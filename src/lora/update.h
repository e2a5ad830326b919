#pragma once

#include <map>

#include "formats/tensor.h"
#include "model/weights.h"

// What an adapter does to a model's weights, in terms that belong to no framework. A source of
// factors only has to describe them so. Merging and both kinds of output follow from that.
namespace tensorferry {

// Which weight of a model is meant, on any side and in any layout.
struct WeightKey {
  int64_t layer = -1;
  Role role;
  int64_t expert = -1;

  static WeightKey of(const Weight& weight) { return {weight.layer, weight.role, weight.expert}; }
  auto operator<=>(const WeightKey&) const = default;  // NOLINT(modernize-use-nullptr)
};

// One expert's, of a weight that stands for all.
Weight expert_of(const Weight& all, int64_t expert);

// A model's weights by their keys. An expert's is made when it is asked for.
class WeightIndex {
 public:
  explicit WeightIndex(const Model& model);
  std::optional<Weight> find(const WeightKey& key) const;

 private:
  std::map<WeightKey, Weight> weights_;
};

// One of the two factors of a weight. Its block is the weight's, with 1 on the axes that the other
// factor has, and with the rank as a last axis.
struct Factor {
  Tensor tensor;
  Shape block;
  Placement placement;

  int64_t rank() const { return block.back(); }
};

// The weight grows by scale * a * b, summed over the rank. `a` has its inputs, and `b` its outputs.
struct LoraUpdate {
  WeightKey weight;
  Factor a;
  Factor b;
  double scale = 0;
  Side trained_on = Side::kHf;  // The product has the weight's fold if this is MaxText.

  // What turns the product into an update of `kernel` as `side` keeps it.
  Arithmetic fold_for(const Weight& kernel, Side side) const;
};

// A weight that was trained whole, as those of PEFT's modules_to_save are.
struct Replacement {
  WeightKey weight;
  Tensor tensor;
  Placement placement;
  Arithmetic to_hf;  // Where the tensor does not have Hugging Face's values.
};

// For each axis of a stored factor, the axes of the kernel's tensor that are flattened in it,
// slowest first. PEFT's lora_A is {{kRankAxis}, {1}}, and Qwix's B for a kernel of [embed, heads,
// head] is {{kRankAxis}, {1}, {2}}.
using FactorAxes = std::vector<std::vector<size_t>>;
inline constexpr size_t kRankAxis = SIZE_MAX;

// The factor of a weight of `block` that lies at `kernel`. Its tensor has only a shape.
Factor factor_layout(const Shape& block, const WeightLocation& kernel, const FactorAxes& axes,
                     int64_t rank);

// The same for a tensor of the adapter at `path`. Refuses one of another shape.
Factor stored_factor(const Tensor& tensor, const Path& path, const Shape& block,
                     const WeightLocation& kernel, const FactorAxes& axes, int64_t rank);

// Where the elements of `part` lie along `axes`, in C order of those, for a block with `strides`.
Shape offsets_along(const Box& part, const std::vector<size_t>& axes, const Shape& strides,
                    int64_t first = 0);

}  // namespace tensorferry
