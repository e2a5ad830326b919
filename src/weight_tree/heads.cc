#include "weight_tree/heads.h"

#include <algorithm>

#include "base/error.h"
#include "model/blocks/embedding.h"

namespace tensorferry {
namespace {

// The modules of transformers' and TRL's heads, and of common reward models.
bool is_scoring_head(const std::string& name) {
  return is_one_of(name.substr(0, name.find('.')),
                   {"score", "classifier", "qa_outputs", "v_head", "value_head", "reward_head",
                    "regression_layer"});
}

bool is_classifier_class(const std::string& name) {
  return contains(name, "Classification") || contains(name, "QuestionAnswering") ||
         contains(name, "Reward");
}

}  // namespace

bool is_saved_without_head(const WeightTree& tree) {
  const Tensor* embedding = tree.side == Side::kHf ? tree.find(kHfEmbedding) : nullptr;
  return embedding != nullptr && embedding->name == "embed_tokens.weight" &&
         tree.find(kHfHead) == nullptr;
}

std::optional<OtherHead> other_head(const WeightTree& tree, const HfConfig& config,
                                    const Mismatches& found) {
  const Strings classes = config.list("architectures");
  const std::string hf_class = classes.empty() ? "" : classes[0];
  OtherHead head{"",
                 "MaxText builds only causal language models. Use the one that this was trained "
                 "from; `convert --to safetensors` copies these tensors as they are."};
  std::copy_if(found.extra.begin(), found.extra.end(), std::back_inserter(head.tensors),
               is_scoring_head);
  const bool lacks_head = is_one_of(kHfHead, found.missing);
  if (!head.tensors.empty() || (lacks_head && is_classifier_class(hf_class))) {
    head.text = fmt::format("a classifier or reward model ({})",
                            head.tensors.empty() ? hf_class : tree.stored_name(head.tensors[0]));
  } else if (lacks_head && (is_saved_without_head(tree) || hf_class.ends_with("Model"))) {
    head.text =
        fmt::format("a model without a head (it has no {}), such as an embedding model", kHfHead);
  } else {
    return std::nullopt;
  }
  if (lacks_head) head.tensors.emplace_back(kHfHead);
  return head;
}

}  // namespace tensorferry
