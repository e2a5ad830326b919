#include "identify/exact_tensors.h"

#include "base/error.h"
#include "identify/observe.h"
#include "model/blocks/embedding.h"
#include "model/family.h"
#include "weight_tree/heads.h"
#include "weight_tree/quantization.h"

namespace tensorferry {
namespace {

std::string remedy(const KnownModel& known, const Mismatches& found) {
  const WeightTree& tree = known.tree;
  for (const std::string& name : found.extra) {
    if (contains(name, "lora_"))
      return "These LoRA factors cannot be applied here: merge them into the weights first.";
  }
  if (tree.is_tunix && known.is_identified) {
    if (found.count() > 1 || (tree.head() == nullptr) == known.model.architecture.tied)
      return "Check that --base, or --model and its settings, are the model that was trained.";
    return fmt::format("If its head was {}, pass logits_via_embedding={}.",
                       tree.head() == nullptr ? "tied" : "not tied", tree.head() == nullptr);
  }
  if (tree.side == Side::kHf && !tree.is_tunix) {
    return found.missing == Strings{kHfHead}
               ? "If the head is tied, set tie_word_embeddings in config.json; else download the "
                 "model again."
               : "Check that config.json belongs to these weights, and that the download is whole.";
  }
  if (!known.is_identified) return "`tensorferry models` lists the models that are supported.";
  Overrides fix = observe_sizes(tree, known.model.settings);
  const bool tied = tree.head() == nullptr;
  if (tied && !known.model.architecture.tied) fix.merge(tying_settings(known.model.settings));
  if (!tied && known.model.architecture.tied) fix["logits_via_embedding"] = "false";
  if (!fix.empty() && fits(tree, known.model.settings.with(fix))) {
    return fmt::format("It would fit with {}, if that is how it was trained.",
                       format_overrides(fix));
  }
  return "Check --model and the key=value settings against the run that saved it.";
}

std::string list_stored(const WeightTree& tree, const Strings& names) {
  Strings stored;
  for (const std::string& name : names) stored.push_back(tree.stored_name(name));
  return list_some(stored);
}

}  // namespace

void require_exact_tensors(const KnownModel& known) {
  const WeightTree& tree = known.tree;
  if (const auto problem = quantization_problem(tree)) {
    fail("{} in {} {}. {}", problem->tensor, tree.checkpoint.path.string(), problem->text,
         problem->fix);
  }
  const Blueprint expected = expected_in(tree, weights_of(known.model));
  const Mismatches found = find_mismatches(expected, tree);
  if (tree.side == Side::kHf && !tree.is_tunix && known.config) {
    if (const std::optional<OtherHead> head = other_head(tree, *known.config, found))
      fail("{} is {}. {}", tree.checkpoint.path.string(), head->text, head->fix);
  }
  if (found.count() > 0) {
    std::string lines;
    if (!found.missing.empty()) lines += "\n  missing: " + list_stored(tree, found.missing);
    if (!found.extra.empty()) lines += "\n  unknown: " + list_stored(tree, found.extra);
    Strings shapes;
    for (const std::string& name : found.misshapen) {
      shapes.push_back(fmt::format("{} is {}, not {}", tree.stored_name(name),
                                   format_shape(tree.find(name)->shape),
                                   format_shape(expected.at(name))));
    }
    if (!shapes.empty()) lines += "\n  wrong shape: " + list_some(shapes, 2);
    std::string model = "its config.json";
    if (tree.is_tunix && known.config) {
      model = known.config->origin();
    } else if (tree.side == Side::kMaxText || tree.is_tunix) {
      model = known.is_identified ? known.model.name()
                                  : "any supported family; the closest is " +
                                        known.model.architecture.family->title;
    }
    fail("{} does not match {}.{}\n{}", tree.checkpoint.path.string(), model, lines,
         remedy(known, found));
  }
  for (const auto& [name, tensor] : tree.tensors) {
    if (!is_plain_float(tensor.dtype)) {
      fail("{} in {} is {}, so it is quantised, which is not supported. Use the unquantised model.",
           tensor.name, tree.checkpoint.path.string(), name_of(tensor.dtype));
    }
  }
}

}  // namespace tensorferry
