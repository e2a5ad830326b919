#include "validate/changes/layer_pairs.h"

#include <algorithm>

#include "model/scan_layout.h"

namespace tensorferry {
namespace {

using WeightsByTensor = std::map<const Tensor*, std::vector<Weight>>;

WeightsByTensor weights_by_tensor(const Subject& subject) {
  WeightsByTensor all;
  if (subject.basis == Basis::kNone || subject.tree().side != Side::kMaxText) return all;
  for (const Weight& weight : weights_of(subject.known.model))
    all[subject.tree().find(weight.maxtext.name)].push_back(weight);
  return all;
}

bool cover(const std::vector<Weight>& weights, const Pair& whole) {
  int64_t count = 0;
  for (const Weight& weight : weights) {
    if (weight.maxtext.shape != whole.block) return false;
    count += element_count(weight.block);
  }
  return count == whole.count();
}

// "model.layers.3.mlp.up_proj.lora_A.weight" is "mlp.up_proj.lora_A.weight" of layer 3.
std::pair<int64_t, std::string> layer_and_rest(const std::string& name) {
  constexpr size_t kMaxDigits = 4;
  const Strings parts = split(replace_all(name, "layers_", "layers."), '.');
  for (auto part = parts.begin(); parts.end() - part > 2; ++part) {
    if (*part == "layers" && is_digits(part[1]) && part[1].size() <= kMaxDigits)
      return {std::stoll(part[1]), join({part + 2, parts.end()}, ".")};
  }
  return {-1, name};
}

// In a scanned cycle the number is a place in it, and a tower counts its own layers.
bool may_name_its_layer(const std::string& name) {
  const size_t root = std::min(name.find(ScanLayout().root), name.size());
  return !is_tower(name) && ScanLayout::parse(name.substr(root)).member.empty();
}

}  // namespace

std::vector<Pair> split_by_layer(std::vector<Pair> pairs, const Subject& subject) {
  const auto has_role = [](const Pair& pair) { return !pair.role.is_empty(); };
  if (std::ranges::all_of(pairs, has_role)) return pairs;
  const WeightsByTensor described = weights_by_tensor(subject);
  std::vector<Pair> all;
  for (Pair& pair : pairs) {
    const std::string& name = pair.subject.tensor->name;
    const auto found = described.find(pair.subject.tensor);
    if (has_role(pair)) {
      all.push_back(std::move(pair));
    } else if (found != described.end() && cover(found->second, pair)) {
      for (const Weight& weight : found->second) {
        Pair& part = all.emplace_back(pair);
        part.block = weight.block;
        part.subject.placement = part.reference.placement = weight.maxtext.placement;
        part.layer = weight.layer;
        part.role = weight.role.is_empty() ? Role(Role::kOther, name) : weight.role;
      }
    } else {
      pair.role.module = name;
      if (may_name_its_layer(name)) std::tie(pair.layer, pair.role.module) = layer_and_rest(name);
      if (is_tower(name)) pair.role.tower = Tower::kVision;
      all.push_back(std::move(pair));
    }
  }
  return all;
}

}  // namespace tensorferry
