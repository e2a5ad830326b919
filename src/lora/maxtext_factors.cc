#include "lora/maxtext_factors.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "lora/factor_plan.h"
#include "model/blocks/lora_factors.h"

namespace tensorferry {
namespace {

struct PairAxes {
  FactorAxes a;
  FactorAxes b;
};

// Qwix gives the experts' axis to A where the einsum's other operand has it too, and else to B.
PairAxes axes_of_factors(const Weight& kernel, bool a_has_experts) {
  const KernelAxes axes(kernel);
  PairAxes pair{{axes.inputs, {kRankAxis}}, {{kRankAxis}, axes.outputs}};
  if (axes.experts && a_has_experts) pair.a.insert(pair.a.begin(), {*axes.experts});
  if (axes.experts && !a_has_experts) pair.b.insert(pair.b.begin() + 1, {*axes.experts});
  // Layers are stacked on the same axes as in the kernel.
  for (FactorAxes* factor : {&pair.a, &pair.b}) {
    for (const size_t axis : axes.stacking) {
      const size_t at = std::min(axis, factor->size());
      factor->insert(factor->begin() + static_cast<std::ptrdiff_t>(at), {axis});
    }
  }
  return pair;
}

[[noreturn]] void refuse_stray(const Adapter& adapter, const Tensor& factor, const Model& model) {
  fail(
      "the LoRA factor {} in {} belongs to no kernel of {} with scan_layers={}. Check the model, "
      "and rescan the base if the adapter was trained in the other layout.",
      factor.name, adapter.path.string(), model.name(), format_setting(model.form.scanned));
}

// The path as a regular expression. An unscanned layer is layers_0 or, in a list, layers/0.
std::string module_pattern_of(const Weight& kernel) {
  Strings parts = split(kernel.maxtext.name, '.');
  parts.pop_back();
  for (std::string& part : parts) {
    const size_t last = part.rfind('_');
    if (last != std::string::npos && part.substr(0, last).ends_with("layers") &&
        is_digits(part.substr(last + 1)))
      part.replace(last, 1, "[_/]");
  }
  return join(parts, "/");
}

// An update, and the first of the ranks that it gets in its kernel's factors.
struct Share {
  const LoraUpdate* update;
  Weight kernel;
  int64_t first_rank = 0;
  bool writes_a = true;
};

// Weights that MaxText fuses have one A, so each that has another gets ranks of its own.
std::vector<Share> share_ranks(const std::vector<LoraUpdate>& updates, const Model& model) {
  struct Ranks {
    std::map<std::string, int64_t> first_of_a;
    int64_t count = 0;
  };
  const WeightIndex weights(model);
  std::map<std::pair<std::string, int64_t>, Ranks> kernels;
  std::vector<Share> shares;
  for (const LoraUpdate& update : updates) {
    Weight kernel = weights.find(update.weight).value();
    if (!takes_lora(kernel) || kernel.role.tower != Tower::kNone ||
        kernel.maxtext.name.starts_with("mtp")) {
      fail(
          "{} adapts {}, and a MaxText adapter can hold factors only for the decoder's dense "
          "kernels. {}",
          update.a.tensor.name, kernel.maxtext.name, kMergeInstead);
    }
    Ranks& ranks = kernels[{kernel.maxtext.name, kernel.layer}];
    const auto [first, is_new] = ranks.first_of_a.try_emplace(update.a.tensor.name, ranks.count);
    if (is_new) ranks.count += update.a.rank();
    shares.push_back({&update, std::move(kernel), first->second, is_new});
  }
  return shares;
}

// The place of `source`, among factors of a rank that may be larger.
Factor at_rank(Factor whole, const Factor& source, int64_t first_rank) {
  const size_t rank_axis = whole.block.size() - 1;
  for (size_t axis = 0; axis < whole.placement.axes.size(); ++axis) {
    if (whole.placement.axes[axis] == std::vector{rank_axis})
      whole.placement.origin[axis] = first_rank;
  }
  whole.block.back() = source.rank();
  return whole;
}

}  // namespace

std::vector<LoraUpdate> maxtext_updates(const Adapter& adapter, const Model& model) {
  std::vector<Weight> kernels = weights_of(model);
  std::erase_if(kernels, [&](const Weight& weight) {
    return !(takes_lora(weight) || takes_lora_on_experts(weight)) ||
           !adapter.factors.contains(weight.maxtext.name + kLoraA);
  });
  std::vector<LoraUpdate> updates;
  std::set<std::string> placed;
  for (const Weight& kernel : split_experts(kernels)) {
    const WeightLocation& location = kernel.maxtext;
    const Tensor& a = adapter.factors.at(location.name + kLoraA);
    const Tensor& b = adapter.factors.at(location.name + kLoraB);
    const PairAxes axes = axes_of_factors(kernel, a.shape.size() > b.shape.size());
    updates.push_back({WeightKey::of(kernel),
                       stored_factor(a, adapter.path, kernel.block, location, axes.a, adapter.rank),
                       stored_factor(b, adapter.path, kernel.block, location, axes.b, adapter.rank),
                       0, Side::kMaxText});
    placed.insert({location.name + kLoraA, location.name + kLoraB});
  }
  for (const auto& [name, tensor] : adapter.factors) {
    if (!placed.contains(name)) refuse_stray(adapter, tensor, model);
  }
  for (LoraUpdate& update : updates) update.scale = adapter.scale();
  return updates;
}

MaxTextAdapter plan_maxtext_adapter(const std::vector<LoraUpdate>& updates, const Model& model,
                                    std::optional<DType> dtype) {
  const std::vector<Share> shares = share_ranks(updates, model);
  MaxTextAdapter adapter;
  double scale = 0;
  std::set<std::string> modules;
  for (const Share& share : shares) {
    adapter.rank = std::max(adapter.rank, share.first_rank + share.update->a.rank());
    if (std::abs(share.update->scale) > std::abs(scale)) scale = share.update->scale;
    modules.insert(module_pattern_of(share.kernel));
  }
  // MaxText takes an alpha of 0 for none.
  scale = scale == 0 ? 1 : std::abs(scale);
  adapter.alpha = scale * static_cast<double>(adapter.rank);
  adapter.module_path = join({modules.begin(), modules.end()}, "|");

  FactorPlan plan(dtype);
  for (const auto& [update, kernel, first_rank, writes_a] : shares) {
    const PairAxes axes = axes_of_factors(kernel, false);
    const auto add = [&, &kernel = kernel, first = first_rank](
                         const Factor& factor, const FactorAxes& along, const char* ending,
                         Arithmetic arithmetic) {
      const Factor whole = factor_layout(kernel.block, kernel.maxtext, along, adapter.rank);
      if (!std::equal(whole.block.begin(), whole.block.end() - 1, factor.block.begin())) {
        fail("MaxText cuts {} into inputs and outputs otherwise than {} does. {}",
             kernel.maxtext.name, factor.tensor.name, kMergeInstead);
      }
      plan.add(factor, kernel.maxtext.name + ending, at_rank(whole, factor, first), arithmetic);
    };
    if (writes_a) add(update->a, axes.a, kLoraA, {});
    add(update->b, axes.b, kLoraB,
        times(update->fold_for(kernel, Side::kMaxText), update->scale / scale));
    adapter.is_padded |= update->a.rank() != adapter.rank;
    adapter.is_rescaled |= update->scale != scale;
  }
  adapter.plan = plan.take();
  return adapter;
}

}  // namespace tensorferry
