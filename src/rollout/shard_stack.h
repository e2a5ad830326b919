#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/weights.h"
#include "plan/plan.h"

// Every sampler layout is one operation: tensors are widened, cut into shards along an axis, and
// dealt out shard after shard.
namespace tensorferry {

inline constexpr int64_t kLanes = 128;

// A tensor in the making. What no move covers is zeros.
struct PlannedTensor {
  Shape shape;
  std::vector<Move> moves;
};

// Positions [first, first + count) of `axis`.
PlannedTensor section(const PlannedTensor& planned, size_t axis, int64_t first, int64_t count);

// One of the tensors in a stack.
struct StackMember {
  PlannedTensor planned;
  // What a shard must get whole ones of, such as 8 "KV heads". 0 if the tensor is never cut.
  int64_t units = 0;
  std::string noun;
  bool repeats = false;  // Shards that outnumber the units share them, a copy each.
  int64_t padded = 0;    // Its extent with zeros after each shard. 0 for none.
};

// One of the sampler's tensors.
struct ShardStack {
  std::string name;
  size_t axis = 0;
  std::vector<StackMember> members;
  int64_t shards = 1;
  bool takes_lanes = false;
  bool in_lanes = false;
  // The layer and role of the weight that it holds, or of one of them.
  std::pair<int64_t, Role> weight = {-1, {}};
  // The axis that ranks divide among them. Without one, each has the whole.
  std::optional<size_t> rank_axis;
  // Only this one of so many ranks' shares is wanted.
  int64_t rank = 0;
  int64_t ranks = 1;
};

// Swaps the last two axes of the arranged tensor.
void transpose(ShardStack& stack);

// How a converter might go wrong and still give the right shape. The default is not to.
struct LayoutFault {
  int64_t padded_for = 0;  // Another shard count.
  int64_t dealt_for = 0;
  bool swaps_lanes = false;
  bool tiles_heads = false;  // 0, 1, 0, 1 instead of 0, 0, 1, 1.
};

// Refuses a shard count that does not divide, naming those that do.
void require_dividing(const std::vector<ShardStack>& stacks);

PlannedTensor arrange(const ShardStack& stack, const LayoutFault& fault = {});

}  // namespace tensorferry
