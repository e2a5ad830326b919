#include "validate/compare/present_weights.h"

#include <algorithm>

#include "base/error.h"
#include "model/family.h"
#include "plan/folded_norms.h"
#include "validate/shapes/causes.h"

namespace tensorferry {
namespace {

// One finding, where there would be one for each of their hundreds of tensors.
void report_lost_mtp_layers(const PresentWeights& ours, PresentWeights& theirs,
                            CheckResult& result) {
  const Architecture& full = theirs.architecture;
  if (ours.architecture.mtp_layers > 0 || full.mtp_layers == 0 || !full.family->hf.has_mtp_layers)
    return;
  std::erase_if(theirs.order, [&](const PresentWeights::Key& key) {
    const bool is_lost = std::get<0>(key) >= full.depth();
    if (is_lost) theirs.used.insert(theirs.tensor_of(theirs.weights.at(key)));
    return is_lost;
  });
  result
      .error("missing-tensor",
             fmt::format("the reference has {}, and the checkpoint none",
                         count_of(full.mtp_layers, "MTP layer")),
             "Convert again, or pass mtp_num_layers=0 if they were left out on purpose.")
      .layer = full.depth();
}

bool compares_towers(const PresentWeights& ours, const PresentWeights& theirs) {
  if (ours.tree.side != theirs.tree.side)
    return ours.architecture.vision && theirs.architecture.vision;
  return ours.tree.side == Side::kMaxText ||
         (!ours.tree.vision.empty() && !theirs.tree.vision.empty());
}

const char* why_towers_are_not_compared(const PresentWeights& side, const PresentWeights& other) {
  if (side.tree.side == Side::kHf && !side.architecture.vision)
    return "MaxText has no such tower, so an import leaves it out.";
  return other.tree.vision.empty()
             ? "The checkpoint that it is compared with has none. If it should, convert again."
             : "Only this family's text model is compared across formats.";
}

bool matched_whole(const std::vector<Pair>& pairs, const Tensor* tensor) {
  return std::any_of(pairs.begin(), pairs.end(), [&](const Pair& pair) {
    return pair.role.is_empty() &&
           (pair.subject.tensor == tensor || pair.reference.tensor == tensor);
  });
}

void report_side(const PresentWeights& side, const PresentWeights& other, bool is_subject,
                 const std::vector<Pair>& pairs, CheckResult& result) {
  const char* code = is_subject ? "extra-tensor" : "missing-tensor";
  const char* what =
      is_subject ? "has no counterpart in the reference" : "of the reference is missing";
  std::set<const Tensor*> reported;
  std::set<PresentWeights::Key> paired;
  for (const Pair& pair : pairs) paired.insert({pair.layer, pair.expert, pair.role});
  const auto report = [&](const Tensor& tensor, const Tensor* twin, int64_t layer,
                          const std::string& role) {
    if (twin != nullptr && !is_subject) return;
    const std::string text =
        twin == nullptr
            ? what
            : fmt::format("is {}, which does not fit the reference's {} of {}",
                          format_shape(tensor.shape), twin->name, format_shape(twin->shape));
    Finding& finding = result.error(twin == nullptr ? code : "wrong-shape",
                                    fmt::format("{}{} {}", place_text(layer), tensor.name, text),
                                    "Check that both are the same model, or convert again.");
    finding.tensor = tensor.name;
    finding.layer = layer;
    finding.role = role;
  };
  for (const PresentWeights::Key& key : side.order) {
    const Weight& weight = side.weights.at(key);
    const Tensor* tensor = side.tensor_of(weight);
    if (weight.is_copy || (is_tower(tensor->name) && !compares_towers(side, other))) continue;
    // A stack may be matched in some of its layers only.
    const bool in_part =
        other.find(key) == nullptr && weight.layer >= 0 && !matched_whole(pairs, tensor);
    if (paired.contains(key) || (side.used.contains(tensor) && !in_part)) continue;
    const Weight* twin = other.find(key);
    if (twin != nullptr && !reported.insert(tensor).second) continue;
    reported.insert(tensor);
    report(*tensor, twin == nullptr ? nullptr : other.tensor_of(*twin), weight.layer,
           weight.role.row());
  }
  for (const auto& [name, tensor] : side.tree.tensors) {
    if (side.used.contains(&tensor) || reported.contains(&tensor)) continue;
    report(tensor, side.tree.side == other.tree.side ? other.tree.find(name) : nullptr, -1, "");
  }
  for (const auto& [name, tensor] : side.tree.vision) {
    if (side.used.contains(&tensor) || reported.contains(&tensor)) continue;
    if (compares_towers(side, other)) {
      report(tensor, other.tree.find(name), -1, "");
      continue;
    }
    result.warning(
        "not-checked",
        fmt::format("the vision tower of {} was not compared", side.tree.checkpoint.path.string()),
        why_towers_are_not_compared(side, other));
    break;
  }
}

}  // namespace

PresentWeights::PresentWeights(const Subject& subject, const Subject& other)
    : tree(subject.tree()), architecture(subject.architecture()) {
  if (subject.basis == Basis::kNone) return;
  const std::vector<Weight> all = weights_of(subject.known.model);
  const bool crosses = tree.side != other.tree().side;
  // The shapes check reports a scale that is missing, and here it has no partner.
  if (crosses && architecture.hyper_connections &&
      mismatches_of(tree, subject.known.model).count() == 0) {
    for (auto& [name, kernel] : kernels_with_folded_norms(tree, all)) {
      folded[name] = std::make_shared<Tensor>(std::move(kernel));
      used.insert(tree.find(name));
    }
  }
  for (Weight& weight : split_experts(all)) {
    const Tensor* tensor = tensor_of(weight);
    if (weight.donor_layer || (weight.is_folded_norm && !folded.empty())) used.insert(tensor);
    if (tensor == nullptr || tensor->shape != weight.location(tree.side).shape) continue;
    const Key key{weight.layer, weight.expert, weight.role};
    // What only MaxText has is paired by name. That is most of a family that does not convert,
    // whose layouts could then not be compared.
    if (weight.hf.name.empty() && (crosses || !weight.is_folded_norm) &&
        architecture.family->converts())
      continue;
    if (weights.contains(key)) continue;
    order.push_back(key);
    weights.emplace(order.back(), std::move(weight));
  }
}

void report_unpaired(const PresentWeights& ours, PresentWeights& theirs,
                     const std::vector<Pair>& pairs, CheckResult& result) {
  report_lost_mtp_layers(ours, theirs, result);
  report_side(ours, theirs, /*is_subject=*/true, pairs, result);
  report_side(theirs, ours, /*is_subject=*/false, pairs, result);
}

}  // namespace tensorferry
