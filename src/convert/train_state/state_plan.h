#pragma once

#include "convert/train_state/saved_state.h"
#include "formats/orbax/writer.h"
#include "plan/plan.h"

namespace tensorferry {

// The outputs of one of a step's trees, as they are gathered.
struct StatePlan {
  Plan plan;
  std::vector<Shape> chunks;
  TreeStructure structure;

  // Where `leaf` is a source of the plan.
  size_t source_of(const StateLeaf& leaf);
  // An output that is cut into these chunks, or else stored in whole tiles.
  void add(OutputTensor output, std::vector<Move> moves, const Shape& chunk = {});
  void add_copy(const StateLeaf& leaf);

 private:
  std::map<std::string, size_t> sources_;
};

}  // namespace tensorferry
