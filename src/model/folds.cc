#include "model/folds.h"

#include <fmt/core.h>

#include <cmath>

#include "model/family.h"

namespace tensorferry {
namespace {

std::string describe_fold(const Arithmetic& arithmetic) {
  const float constant = arithmetic.constant;
  if (arithmetic.op == Arithmetic::Op::kAdd)
    return fmt::format("{} {:g}", constant < 0 ? "less" : "plus", std::abs(constant));
  const bool divides = arithmetic.op == Arithmetic::Op::kDivide;
  return fmt::format("{} by {:g}", divides ? "divided" : "multiplied", constant);
}

// q_proj for model.layers.3.self_attn.q_proj.weight.
std::string module_name(const std::string& tensor) {
  const Strings parts = split(tensor, '.');
  return parts.size() > 3 ? parts[parts.size() - 2] : tensor;
}

}  // namespace

bool folds_logit_scale(const Model& model) {
  return model.form.scales_logits && !model.architecture.family->scales_embedding();
}

bool folds_query_scale(const Model& model) {
  WeightList list(model);
  const Architecture& a = model.architecture;
  a.family->describe_layer(Module(list), a.layers[0], 0);
  for (const Weight& weight : list.take()) {
    if (weight.role == Role::kQuery) return !weight.fold.to_maxtext.is_none();
  }
  return false;
}

void announce_folds(const Model& model, const std::vector<Weight>& weights, Notes& notes) {
  std::map<std::string, Strings> modules;
  for (const Weight& weight : weights) {
    if (weight.fold.to_hf.is_none() || weight.hf.name.empty()) continue;
    if (weight.role == Role::kFinalNorm && folds_logit_scale(model)) {
      notes.warn(fmt::format(
          "{} is divided by {:g}, the root of the hidden size, because MaxText divides tied logits "
          "by that under normalize_embedding_logits=true, and transformers does not. If the model "
          "was trained with normalize_embedding_logits=false, pass that.",
          weight.hf.name, std::sqrt(model.architecture.embed)));
      continue;
    }
    Strings& names = modules[describe_fold(weight.fold.to_hf)];
    if (!is_one_of(module_name(weight.hf.name), names))
      names.push_back(module_name(weight.hf.name));
  }
  Strings changes;
  for (const auto& [change, names] : modules)
    changes.push_back(fmt::format("{} {}", join(names, ", "), change));
  if (changes.empty()) return;
  notes.say(fmt::format("MaxText keeps constants inside some weights, so the output has {}.",
                        join(changes, "; ")));
}

}  // namespace tensorferry
