#include "validate/compare/rollout_layout.h"

#include <algorithm>
#include <cstring>
#include <regex>
#include <set>

#include "base/error.h"
#include "formats/read_box.h"
#include "plan/computation.h"
#include "plan/transfer.h"
#include "rollout/rollout_file.h"
#include "rollout/target_check.h"

namespace tensorferry {
namespace {

constexpr int64_t kMaxShardsTried = 64;

using Outputs = std::vector<size_t>;

struct Mistake {
  LayoutFault fault;
  std::string code;
  std::string what;
};

std::vector<Mistake> known_mistakes(bool in_lanes) {
  std::vector<Mistake> mistakes = {
      {{.tiles_heads = true},
       "kv-tiled",
       "has its KV heads tiled (0, 1, 0, 1), not repeated (0, 0, 1, 1)"},
      {{.swaps_lanes = true},
       "lane-order",
       in_lanes ? "is fused per shard, not in the 128-lane form"
                : "is in the 128-lane form, not fused per shard"},
      {{.padded_for = 1}, "shard-padding", "is padded at its end, not after each shard"},
      {{.dealt_for = 1}, "shard-fusion", "has its parts joined whole, not shard by shard"}};
  for (int64_t shards = 1; shards <= kMaxShardsTried; ++shards) {
    mistakes.push_back(
        {{shards, shards}, "shard-fusion", "is laid out for " + count_of(shards, "shard")});
  }
  return mistakes;
}

bool is_possible(const ShardStack& stack, const LayoutFault& fault) {
  const int64_t cuts = std::max({fault.padded_for, fault.dealt_for, int64_t{1}});
  return std::all_of(stack.members.begin(), stack.members.end(), [&](const StackMember& member) {
    const int64_t units = member.repeats ? std::max(member.units, stack.shards) : member.units;
    return member.units > 0 && units % cuts == 0 && member.padded % cuts == 0;
  });
}

class Comparison {
 public:
  Comparison(const RolloutPlan& rollout, const Checkpoint& sampler, const Resources& resources,
             Notes& notes)
      : rollout_(rollout), resources_(resources), notes_(notes) {
    const std::vector<TensorInfo> infos(sampler.tensors.begin(), sampler.tensors.end());
    for (const TensorInfo* partner : pair_with_target(rollout.plan.outputs, infos)) {
      found_.push_back(partner == nullptr ? nullptr : &sampler.tensors[partner - infos.data()]);
    }
  }

  const std::string& name(size_t output) const { return found_[output]->name; }

  Outputs comparable() const {
    Outputs outputs;
    const auto fits = [&](size_t i) {
      const OutputTensor& planned = rollout_.plan.outputs[i];
      return found_[i] != nullptr && found_[i]->shape == planned.shape &&
             found_[i]->dtype == planned.dtype;
    };
    for (size_t i = 0; i < found_.size(); ++i) {
      const size_t results = count_results(rollout_.plan, i);
      bool all_fit = results > 0;
      for (size_t result = i; result < i + results; ++result) all_fit &= fits(result);
      if (all_fit) outputs.push_back(i);
    }
    return outputs;
  }

  // Those of `outputs` that the sampler holds as planned, or as this slip would have made them.
  Outputs equal(const Outputs& outputs, const std::optional<LayoutFault>& fault) const {
    if (outputs.empty()) return {};
    Plan plan{rollout_.plan.sources};
    std::vector<Transfer::Region> beside;
    Outputs origins;  // For each output of this plan.
    for (const size_t first : outputs) {
      for (size_t output = first; output < first + count_results(rollout_.plan, first); ++output) {
        origins.push_back(output);
        plan.outputs.push_back(rollout_.plan.outputs[output]);
        plan.outputs.back().must_be_finite = false;
        plan.moves.push_back(fault && output == first
                                 ? arrange(rollout_.stacks[output], *fault).moves
                                 : rollout_.plan.moves[output]);
        beside.push_back({plan.sources.size(), Shape(found_[output]->shape.size(), 0)});
        plan.sources.push_back(*found_[output]);
      }
    }
    Transfer transfer(tiled_within(std::move(plan), resources_.memory), notes_, beside);
    const Workload& workload = transfer.workload();
    std::vector<std::atomic<bool>> differs(found_.size());
    execute(workload, make_schedule(workload, resources_), {scratch_folder()}, resources_.progress,
            [&](TaskContext& context) {
              std::vector<Transfer::Result> results = transfer.results_of(context.task);
              transfer.compute(context, results);
              const size_t first = origins[results[0].tile.output];
              const size_t last_read = workload.tasks[context.task].reads.size() - 1;
              if (!holds(first, context.read(last_read), results[0].data)) differs[first] = true;
              for (const auto& [tile, data] : std::span(results).subspan(1)) {
                if (!holds_small(origins[tile.output], tile.box, data)) differs[first] = true;
              }
            });
    Outputs same = outputs;
    std::erase_if(same, [&](size_t output) { return differs[output].load(); });
    return same;
  }

  // Tries one layer of each tensor before it reads them all.
  Outputs explained(Outputs outputs, const LayoutFault& fault) const {
    std::erase_if(outputs, [&](size_t i) {
      return rollout_.stacks[i].members.empty() || !is_possible(rollout_.stacks[i], fault);
    });
    static const std::regex number(R"(\d+\.)");
    std::set<std::string> kinds;
    Outputs samples;
    for (const size_t output : outputs) {
      if (kinds.insert(std::regex_replace(name(output), number, "")).second)
        samples.push_back(output);
    }
    return equal(samples, fault).empty() ? Outputs() : equal(outputs, fault);
  }

 private:
  bool holds(size_t output, const View& actual, const std::byte* expected) const {
    const int64_t size = size_of(found_[output]->dtype);
    bool is_equal = true;
    for_each_run(actual, size, [&](const std::byte* data, int64_t count) {
      is_equal &= std::memcmp(data, expected, count * size) == 0;
      expected += count * size;
    });
    return is_equal;
  }

  // A computation's later results are too small to be worth scheduling.
  bool holds_small(size_t output, const Box& box, const std::byte* expected) const {
    std::vector<std::byte> actual(box.count() * size_of(found_[output]->dtype));
    Notes said_when_planned;
    read_box(*found_[output], box, actual.data(), 1, said_when_planned);
    return holds(output, View::packed(actual.data(), box), expected);
  }

  const RolloutPlan& rollout_;
  const Resources& resources_;
  Notes& notes_;
  std::vector<const Tensor*> found_;  // For each output.
};

void remove_all(Outputs& outputs, const Outputs& sorted) {
  std::erase_if(outputs,
                [&](size_t i) { return std::binary_search(sorted.begin(), sorted.end(), i); });
}

void add_finding(CheckResult& result, const std::string& tensor, const Mistake& mistake) {
  Finding& finding =
      result.error(mistake.code, fmt::format("{} {}.", tensor, mistake.what),
                   "Convert again with `tensorferry rollout`, for the sampler's shard count.");
  finding.tensor = tensor;
  static const std::regex layer(R"(\.layers[._](\d{1,4})\.)");
  if (std::smatch match; std::regex_search(tensor, match, layer))
    finding.layer = std::stoll(match[1]);
}

}  // namespace

std::vector<CheckResult> check_rollout(const RolloutPlan& rollout, const Checkpoint& sampler,
                                       const Resources& resources, Notes& notes) {
  CheckResult shapes{"shapes", count_of(rollout.plan.outputs.size(), "tensor")};
  for (const std::string& problem :
       target_mismatches(rollout.plan.outputs, {sampler.tensors.begin(), sampler.tensors.end()})) {
    shapes.error("target-mismatch", problem, "Check the target, the shard count and the settings.");
  }

  const Comparison comparison(rollout, sampler, resources, notes);
  Outputs left = comparison.comparable();
  CheckResult compare{"compare", count_of(left.size(), "tensor") + ", bit for bit", left.empty()};
  if (left.empty()) compare.summary = "no tensor has the planned name, shape and dtype";
  remove_all(left, comparison.equal(left, std::nullopt));
  const bool in_lanes = std::any_of(rollout.stacks.begin(), rollout.stacks.end(),
                                    [](const ShardStack& stack) { return stack.in_lanes; });
  for (const Mistake& mistake : known_mistakes(in_lanes)) {
    const Outputs explained = comparison.explained(left, mistake.fault);
    for (const size_t output : explained) add_finding(compare, comparison.name(output), mistake);
    remove_all(left, explained);
  }
  for (const size_t output : left) {
    add_finding(compare, comparison.name(output),
                {{}, "unexplained", "differs, and no known mistake of layout accounts for it"});
  }
  return {shapes, compare};
}

}  // namespace tensorferry
