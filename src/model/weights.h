#pragma once

#include <map>
#include <string>
#include <vector>

#include "model/model.h"
#include "model/role.h"
#include "steps/fold.h"
#include "steps/placement.h"

namespace tensorferry {

enum class Side : uint8_t { kMaxText, kHf };

// The logical axes that stack experts, and a fused gate and up.
inline constexpr const char* kExpertAxis = "exp";
inline constexpr const char* kActivationsAxis = "num_activations";

// One axis of a weight as MaxText has it.
struct Dim {
  std::string logical;  // The name that MaxText's sharding rules know it by.
  int64_t size = 0;
  std::string setting;  // The setting that it is, if it is just one.
  bool rope = false;
  // Where the weight is only a part of MaxText's tensor: fused with others, or padded.
  int64_t offset = 0;
  int64_t total = 0;
  bool is_slot = false;
  int64_t groups = 1;
  int64_t experts = 0;  // Above 0, MaxText's axis holds this one for each expert in turn.
  int64_t unit = 1;     // The size is `setting` times this.

  Dim within(int64_t whole, int64_t start = 0) const;
  // MaxText's axis is `count` equal groups, and each holds a share of the weight from `start` on.
  Dim in_groups(int64_t count, int64_t whole, int64_t start) const;
  // A flat axis with `each` entries for every one of this axis.
  Dim times(int64_t each) const;
  // An axis that stacks whole weights, of which this is number `index`. It is no axis of the block,
  // which is the same in every layout.
  static Dim slot(std::string logical, int64_t index, int64_t count);
};
using Dims = std::vector<Dim>;

// The tensor that holds a weight on one side, and where in it. MaxText names are tree paths
// without the collection, such as decoder.layers.mlp.wo.kernel.
struct WeightLocation {
  std::string name;
  Shape shape;
  Placement placement;

  // Makes the weight a part of a larger tensor: from `start` on, or every `ways`th entry.
  WeightLocation& within(size_t axis, int64_t whole, int64_t start);
  WeightLocation& interleaved(size_t axis, int64_t ways, int64_t start);
  // Inserts an axis of `count` whole weights.
  WeightLocation& stacked(size_t axis, int64_t count, int64_t index = 0);
};

// One matrix or vector of one layer.
struct Weight {
  Role role;
  int64_t layer = -1;  // In the Hugging Face model's order.
  Shape block;
  WeightLocation maxtext;
  WeightLocation hf;  // Has no name where only MaxText has the weight.
  Dims dims;          // Of the MaxText tensor.
  Fold fold;
  size_t input_dims = 0;  // For a kernel, how many of the dims that are no slots it contracts.
  // Above 0, this stands for one weight in each expert; see split_experts.
  int64_t experts = 0;
  int64_t expert = -1;
  // MaxText has this weight once, under another role, and Hugging Face files may repeat it.
  bool is_copy = false;
  // Only MaxText has this norm's scale. It starts as ones, and an export multiplies it into the
  // kernels that follow it in the list with `takes_folded_norm`.
  bool is_folded_norm = false;
  bool takes_folded_norm = false;
  // MaxText never uses this weight, and may keep a copy of that layer's to fill a stack. Where it
  // keeps none, the weight has no name on either side.
  std::optional<int64_t> donor_layer;
  bool is_state = false;  // MaxText keeps it beside the parameters, and may save it or not.

  const WeightLocation& location(Side side) const { return side == Side::kHf ? hf : maxtext; }
  // False for what only MaxText has, although no export loses it.
  bool needs_hf_tensor() const { return !is_folded_norm && !donor_layer; }
  // Of one expert, if this stands for all of them.
  WeightLocation location(Side side, int64_t one) const;
};

// A weight's role, and what each side calls it. One that only MaxText has needs just that name.
struct Names {
  Names(const char* path) : maxtext(path) {}
  Names(std::string path) : maxtext(std::move(path)) {}
  Names(Role what, std::string in_maxtext, std::string in_hf)
      : role(std::move(what)), maxtext(std::move(in_maxtext)), hf(std::move(in_hf)) {}

  Role role;
  std::string maxtext;
  std::string hf;
};

// Collects a model's weights. Families add to it through a `Module`.
class WeightList {
 public:
  // What the weights that follow lie in.
  struct Scope {
    int64_t layer = -1;
    std::string maxtext_prefix;
    bool in_hf = true;
    std::optional<Dim> scan;   // Inserted at the scan axis.
    Dims leading;              // A pipeline's axes, before all others.
    std::optional<Dim> inner;  // Inserted after the scan axis.
  };

  explicit WeightList(const Model& model) : model_(model) {}

  const Model& model() const { return model_; }
  void enter(Scope scope) { scope_ = std::move(scope); }

  // `hf_axes` lists, for each Hugging Face axis, the dims it is made of. The new weight is valid
  // until the next is added.
  Weight& add(const Names& names, const Dims& dims, const std::vector<std::vector<size_t>>& hf_axes,
              Fold fold = {});

  std::vector<Weight> take() { return std::move(weights_); }

 private:
  void place_in_scope(Weight& weight) const;

  const Model& model_;
  Scope scope_;
  std::vector<Weight> weights_;
};

// Marks a weight as state, which MaxText stacks on axis 0 whatever the scan axis.
void make_state(Weight& weight);

// Every weight of the model: those outside the layers, then layer by layer, then MaxText's extras.
std::vector<Weight> weights_of(const Model& model);
// One weight for each expert, in place of those that stand for all.
std::vector<Weight> split_experts(const std::vector<Weight>& weights);

// A Hugging Face name as a weight that stands for all experts has it.
std::string for_any_expert(const std::string& name);

// The parameters of one side.
using Blueprint = std::map<std::string, Shape>;
Blueprint blueprint_of(const std::vector<Weight>& weights, Side side);

}  // namespace tensorferry
