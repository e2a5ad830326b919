#pragma once

#include <memory>

#include "forward/backends/backend.h"
#include "weight_tree/weight_tree.h"

namespace tensorferry {

// How one framework names, lays out and uses its weights. These are written from each framework's
// model code, and share nothing with the families' conversion steps, so that a mistake in a step
// cannot cancel out here.
class Conventions {
 public:
  virtual ~Conventions() = default;

  // `layer` is -1 outside the layers. Throws a ShapeError for a weight that is missing or of the
  // wrong rank.
  virtual Param param(const Role& role, int64_t layer) const = 0;

  // In the order of its rows.
  virtual std::vector<Param> ngram_table(int64_t layer) const {
    return {param(Role::kNgramEmbedding, layer)};
  }

  double embedding_scale = 1;
  double norm_offset = 0;
  bool scales_scores = true;  // Otherwise the queries' weights carry that scale.
  double logit_scale = 1;
  bool rope_pairs = false;
  bool gated_mlp = true;
  bool shards_norms = true;
  GatePlace gate_place = GatePlace::kApart;
  // Whether linear attention has four input projections, ordered by part and not by key head.
  bool splits_linear_inputs = false;
  bool scales_normalized_streams = false;  // A layer's hyper-connections have a norm with a scale.
};

// They keep references to their arguments.
std::unique_ptr<Conventions> maxtext_conventions(const WeightTree& tree, const Model& model);
std::unique_ptr<Conventions> hf_conventions(const WeightTree& tree, const Model& model);
std::unique_ptr<Conventions> tunix_conventions(const WeightTree& tree, const Model& model);
std::unique_ptr<Conventions> m3_conventions(const WeightTree& tree, const Model& model);
// Those of the framework and back end that the tree is for.
std::unique_ptr<Conventions> conventions_of(const WeightTree& tree, const Model& model);

// For all of them:

// The logical axes of a role's matrix, as MaxText shards it. A vector has only outputs. They decide
// how a tensor is read as a matrix, so they are not taken from the families, which name them too.
struct RoleAxes {
  Strings inputs;
  Strings outputs;
};
RoleAxes axes_of(const Role& role, const LayerSpec& layer, bool shards_norms);
// Whether a role is rows to look up, and not a matrix to multiply by.
bool is_table(const Role& role);
// A hyper-connection's pre, post or res, from the tensor that has them one after the other.
Param part_of_mixes(const Param& all, const Role& role, const HyperConnections& how);
// A flat axis as `names.size()` axes: heads of this size, or else itself.
Shape unflatten(const Tensor& tensor, size_t axis, const Strings& names, int64_t head);
// Narrows a parameter to one entry of an axis that stacks it with others.
void take_index(Param& param, size_t axis, int64_t index);
const Tensor& require_tensor(const WeightTree& tree, const std::string& name);
[[noreturn]] void fail_rank(const Tensor& tensor, size_t expected);

}  // namespace tensorferry
