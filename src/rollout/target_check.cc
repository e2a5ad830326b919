#include "rollout/target_check.h"

#include <map>
#include <set>

#include "base/error.h"
#include "rollout/source.h"

namespace tensorferry {
namespace {

constexpr size_t kMaxShown = 12;

std::string pairing_name(const std::string& name) {
  Strings parts = split(name, '.');
  if (parts.size() > 1 && is_one_of(parts.back(), {"value", "raw_value"})) parts.pop_back();
  std::string key;
  for (const std::string& part : parts) {
    if (key.empty() && is_one_of(part, {"base", "model", "params", "MoEBiasVar"})) continue;
    key += (is_digits(part) ? "_" : ".") + part;
  }
  return key;
}

std::string shape_remedy(const std::string& name) {
  if (name.ends_with(".wo") || name.ends_with(".w2_weight")) {
    return "If the sampler pads it, pass --pad-down (pad_down=True).";
  }
  if (name.ends_with(".w13_weight") || contains(name.substr(name.rfind('.') + 1), "wi")) {
    return "Check the shard count and padded_base_moe_mlp_dim.";
  }
  return "Check the shard count and the sampler's sizes.";
}

}  // namespace

std::vector<const TensorInfo*> pair_with_target(const std::vector<OutputTensor>& outputs,
                                                const std::vector<TensorInfo>& target) {
  std::map<std::string, const TensorInfo*> by_name;
  for (const TensorInfo& tensor : target) by_name.emplace(pairing_name(tensor.name), &tensor);
  std::vector<const TensorInfo*> partners;
  for (const OutputTensor& output : outputs) {
    const auto found = by_name.find(pairing_name(output.name));
    partners.push_back(found == by_name.end() ? nullptr : found->second);
  }
  return partners;
}

Strings target_mismatches(const std::vector<OutputTensor>& outputs,
                          const std::vector<TensorInfo>& target) {
  const std::vector<const TensorInfo*> partners = pair_with_target(outputs, target);
  const std::set<const TensorInfo*> written(partners.begin(), partners.end());
  Strings problems;
  for (const TensorInfo& tensor : target) {
    if (written.contains(&tensor) || !is_rollout_weight(tensor.name)) continue;
    problems.push_back(fmt::format("{} would never be written.{}", tensor.name,
                                   contains(tensor.name + ".", ".wi.")
                                       ? " If it is fused, set prefuse_moe_weights=true."
                                       : ""));
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    const OutputTensor& output = outputs[i];
    if (partners[i] == nullptr) {
      problems.push_back(fmt::format("{} has no place in the target.", output.name));
      continue;
    }
    if (partners[i]->shape != output.shape) {
      problems.push_back(fmt::format("{} would be {}, but the target has {}. {}", output.name,
                                     format_shape(output.shape), format_shape(partners[i]->shape),
                                     shape_remedy(output.name)));
    }
    if (partners[i]->dtype != output.dtype) {
      problems.push_back(fmt::format(
          "{} would be {}, but the target has {}. To cast it, plan with --like (like=).",
          output.name, name_of(output.dtype), name_of(partners[i]->dtype)));
    }
  }
  return problems;
}

void require_matching_target(const std::vector<OutputTensor>& outputs,
                             const std::vector<TensorInfo>& target) {
  Strings problems = target_mismatches(outputs, target);
  const size_t count = problems.size();
  if (count == 0) return;
  if (count > kMaxShown) {
    // The unwritten come first and those without a place last, and a renaming shows only in both.
    problems.erase(problems.begin() + kMaxShown / 2, problems.end() - kMaxShown / 2);
    problems.insert(problems.begin() + kMaxShown / 2, fmt::format("({} more)", count - kMaxShown));
  }
  fail("the rollout does not fit the target, in {}:\n  {}", count_of(count, "place"),
       join(problems, "\n  "));
}

}  // namespace tensorferry
