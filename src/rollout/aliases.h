#pragma once

#include <map>

#include "plan/plan.h"
#include "weight_tree/known_model.h"

namespace tensorferry {

// Families stack layers on axis 0 or 1, with one tensor for each place in a cycle. A tree that
// stacks them otherwise is planned through aliases of that form, which are resolved at the end.
class Aliases {
 public:
  // Newer MaxText stacks all but the last layer of a cycle in `local_layers`, on a second scan
  // axis. Adds the cycle and the scan axis that this shows to `request`.
  void split_nested_cycles(WeightTree& tree, ModelRequest& request);
  // Brings layers that lie on axis 2 or later to axis 1.
  void turn_late_axes(WeightTree& tree, size_t scan_axis);

  // The stored tensors behind `aliased`.
  std::vector<Tensor> stored(const std::vector<Tensor>& aliased);
  // Makes a move from one of `aliased` a move from what `stored` returned.
  void resolve(Move& move) const;

 private:
  struct Alias {
    Tensor stored;
    std::vector<size_t> axes;  // The stored axis that each of the alias's is.
    Shape origin;              // Along the stored axes.
    size_t number = 0;
  };

  Tensor add(std::string name, Alias alias);

  std::map<std::string, Alias> by_name_;
  std::vector<Alias> by_source_;
};

}  // namespace tensorferry
