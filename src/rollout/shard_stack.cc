#include "rollout/shard_stack.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "plan/selection.h"

namespace tensorferry {
namespace {

constexpr int64_t kMaxShardsNamed = 256;

// Positions along an axis that stay together.
struct Run {
  int64_t from = 0;
  int64_t count = 0;
  int64_t to = 0;
};

void add_run(std::vector<Run>& runs, const Run& run) {
  if (!runs.empty() && runs.back().from + runs.back().count == run.from &&
      runs.back().to + runs.back().count == run.to) {
    runs.back().count += run.count;
  } else {
    runs.push_back(run);
  }
}

// Adds to `target` the moves that bring these runs of `draft` to their new places.
void relocate(const PlannedTensor& planned, size_t axis, const std::vector<Run>& runs,
              PlannedTensor& target) {
  for (const Run& run : runs) {
    Box region = Box::whole(planned.shape);
    region.start[axis] = run.from;
    region.size[axis] = run.count;
    for (Move& move : moves_within(planned.moves, region)) {
      if (element_count(move.block) == 0) continue;
      move.to.origin[axis] += run.to;
      target.moves.push_back(std::move(move));
    }
  }
}

bool divides(int64_t shards, const StackMember& member) {
  return member.units % shards == 0 || (member.repeats && shards % member.units == 0);
}

PlannedTensor widen(const ShardStack& stack, const StackMember& member, const LayoutFault& fault) {
  const size_t axis = stack.axis;
  const int64_t extent = member.planned.shape[axis];
  PlannedTensor wide{member.planned.shape, {}};
  std::vector<Run> runs;
  if (member.repeats && member.units < stack.shards) {
    const int64_t head = extent / member.units;
    wide.shape[axis] = head * stack.shards;
    for (int64_t shard = 0; shard < stack.shards; ++shard) {
      const int64_t old =
          fault.tiles_heads ? shard % member.units : shard * member.units / stack.shards;
      add_run(runs, {old * head, head, shard * head});
    }
  } else {
    const int64_t shards = fault.padded_for > 0 ? fault.padded_for : stack.shards;
    wide.shape[axis] = std::max(extent, member.padded);
    const int64_t used = extent / shards;
    for (int64_t shard = 0; shard < shards; ++shard) {
      add_run(runs, {shard * used, used, shard * (wide.shape[axis] / shards)});
    }
  }
  relocate(member.planned, axis, runs, wide);
  return wide;
}

[[noreturn]] void refuse_shards(const ShardStack& first, const std::vector<ShardStack>& stacks) {
  std::vector<const StackMember*> members;
  std::set<std::string> indivisible;
  for (const ShardStack& stack : stacks) {
    if (stack.shards != first.shards) continue;
    for (const StackMember& member : stack.members) {
      members.push_back(&member);
      if (!divides(stack.shards, member))
        indivisible.insert(fmt::format("{} {}", member.units, member.noun));
    }
  }
  Strings fitting;
  for (int64_t count = 1; count <= kMaxShardsNamed; ++count) {
    const auto fits = [&](const StackMember* member) { return divides(count, *member); };
    if (std::all_of(members.begin(), members.end(), fits)) fitting.push_back(std::to_string(count));
  }
  fail("{} shards do not divide the {}, as in {}. These shard counts would work: {}.", first.shards,
       join({indivisible.begin(), indivisible.end()}, " or the "), first.name, join(fitting, ", "));
}

PlannedTensor deal_out(const ShardStack& stack, const LayoutFault& fault) {
  if (stack.members[0].units == 0) return stack.members[0].planned;
  const size_t axis = stack.axis;
  std::vector<PlannedTensor> members;
  PlannedTensor whole{stack.members[0].planned.shape, {}};
  whole.shape[axis] = 0;
  for (const StackMember& member : stack.members) {
    members.push_back(widen(stack, member, fault));
    whole.shape[axis] += members.back().shape[axis];
  }
  // Lanes are dealt out as if each were a shard.
  int64_t rounds = fault.dealt_for > 0 ? fault.dealt_for : stack.shards;
  if (stack.takes_lanes && stack.in_lanes != fault.swaps_lanes &&
      members[0].shape[axis] % (rounds * kLanes) == 0) {
    rounds = members[0].shape[axis] / kLanes;
  }
  int64_t offset = 0;
  for (const PlannedTensor& member : members) {
    const int64_t share = member.shape[axis] / rounds;
    std::vector<Run> runs;
    for (int64_t round = 0; round < rounds; ++round) {
      add_run(runs, {round * share, share, round * (whole.shape[axis] / rounds) + offset});
    }
    relocate(member, axis, runs, whole);
    offset += share;
  }
  return whole;
}

}  // namespace

PlannedTensor section(const PlannedTensor& planned, size_t axis, int64_t first, int64_t count) {
  PlannedTensor part{planned.shape, {}};
  part.shape[axis] = count;
  relocate(planned, axis, {{first, count, 0}}, part);
  return part;
}

void require_dividing(const std::vector<ShardStack>& stacks) {
  for (const ShardStack& stack : stacks) {
    for (const StackMember& member : stack.members) {
      if (!divides(stack.shards, member)) refuse_shards(stack, stacks);
    }
  }
}

void transpose(ShardStack& stack) {
  const size_t last = stack.members[0].planned.shape.size() - 1;
  const auto swap_last_two = [&](auto& by_axis) { std::swap(by_axis[last - 1], by_axis[last]); };
  const auto swapped = [&](size_t axis) { return axis + 1 < last ? axis : 2 * last - 1 - axis; };
  for (StackMember& member : stack.members) {
    swap_last_two(member.planned.shape);
    for (Move& move : member.planned.moves) {
      swap_last_two(move.to.axes);
      swap_last_two(move.to.origin);
    }
  }
  stack.axis = swapped(stack.axis);
  if (stack.rank_axis) stack.rank_axis = swapped(*stack.rank_axis);
}

PlannedTensor arrange(const ShardStack& stack, const LayoutFault& fault) {
  PlannedTensor whole = deal_out(stack, fault);
  if (!stack.rank_axis || stack.ranks == 1) return whole;
  const size_t axis = *stack.rank_axis;
  Box share = Box::whole(whole.shape);
  if (share.size[axis] % stack.ranks != 0) {
    fail("{} is {}, whose axis {} cannot be divided among {} ranks. Use fewer shards.", stack.name,
         format_shape(whole.shape), axis, stack.ranks);
  }
  share.size[axis] /= stack.ranks;
  share.start[axis] = stack.rank * share.size[axis];
  return {share.size, moves_within(whole.moves, share)};
}

}  // namespace tensorferry
