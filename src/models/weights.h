#pragma once

#include <map>
#include <string>
#include <vector>

#include "models/model.h"
#include "steps/fold.h"
#include "steps/placement.h"

namespace tensorferry {

enum class Side : uint8_t { kMaxText, kHf };

// One axis of a weight as MaxText has it.
struct Dim {
  std::string logical;  // The name that MaxText's sharding rules know it by.
  int64_t size = 0;
  std::string setting;  // The setting that it is, if it is just one.
  bool rotary = false;
  // Where the weight is only a part of MaxText's tensor: fused with others, or padded.
  int64_t offset = 0;
  int64_t total = 0;
  bool is_slot = false;

  Dim within(int64_t whole, int64_t start = 0) const;
  // An axis that stacks whole weights, of which this is number `index`. It is no axis of the block,
  // which is the same in every layout.
  static Dim slot(std::string logical, int64_t index, int64_t count);
};
using Dims = std::vector<Dim>;

// The tensor that holds a weight on one side, and where in it. MaxText names are tree paths
// without the collection, such as decoder.layers.mlp.wo.kernel.
struct Home {
  std::string name;
  Shape shape;
  Placement placement;
};

// One matrix or vector of one layer.
struct Weight {
  std::string role;    // Our own name, such as "query".
  int64_t layer = -1;  // In the Hugging Face model's order.
  Shape block;
  Home maxtext;
  Home hf;    // Has no name where only MaxText has the weight.
  Dims dims;  // Of the MaxText tensor.
  Fold fold;
  size_t input_dims = 0;  // For a kernel, how many of the dims that are no slots it contracts.
  // Above 0, this stands for one weight in each expert; see split_experts.
  int64_t experts = 0;
  int64_t expert = -1;

  const Home& home(Side side) const { return side == Side::kHf ? hf : maxtext; }
};

// Where MaxText keeps a layer, under `decoder`.
struct LayerSlot {
  std::string unscanned;
  std::string scanned;
  int64_t index = 0;
  int64_t stacked = 0;  // The layers in that stack; 0 where the scanned model does not stack it.
  std::string logical = "layers";
};

// Collects a family's description. Within a layer, names are relative to that layer.
class WeightList {
 public:
  struct Names {
    std::string role;
    std::string maxtext;
    std::string hf;
  };
  // What the weights that follow lie in.
  struct Scope {
    int64_t layer = -1;
    std::string maxtext_prefix;
    bool in_hf = true;
    std::optional<Dim> scan;  // Inserted at the scan axis.
    Dims leading;             // A pipeline's axes, before all others.
  };

  explicit WeightList(const Model& model) : model_(model) {}
  const Model& model() const { return model_; }
  const Architecture& architecture() const { return model_.architecture; }

  void enter(Scope scope) { scope_ = std::move(scope); }

  // [inputs..., outputs...] in MaxText, and [outputs, inputs] in Hugging Face. With an
  // experts_dim() first, Hugging Face has one tensor for each expert, numbered at "{}" in its name.
  void kernel(const Names& names, const Dims& inputs, const Dims& outputs, Fold fold = {});
  // Flat in Hugging Face.
  void vector(const Names& names, const Dims& dims, Fold fold = {});
  // The same axes on both sides.
  void table(const Names& names, const Dim& rows, const Dim& columns, Fold fold = {});

  Dim experts_dim() const;
  std::vector<Weight> take() { return std::move(weights_); }

 private:
  // `hf_axes` lists, for each Hugging Face axis, the dims it is made of.
  void add(const Names& names, const Dims& dims, const std::vector<std::vector<size_t>>& hf_axes,
           Fold fold);
  void place_in_scope(Weight& weight) const;

  const Model& model_;
  Scope scope_;
  std::vector<Weight> weights_;
};

// Every weight of the model: those outside the layers, then layer by layer, then MaxText's extras.
std::vector<Weight> weights_of(const Model& model);
// One weight for each expert, in place of those that stand for all.
std::vector<Weight> split_experts(const std::vector<Weight>& weights);

// The tensors of one side.
using Blueprint = std::map<std::string, Shape>;
Blueprint blueprint_of(const std::vector<Weight>& weights, Side side);

}  // namespace tensorferry
