// Finds the weights that a PEFT adapter's tensors belong to.
#include <algorithm>
#include <set>

#include "base/json.h"
#include "lora/peft_adapter.h"
#include "model/hf_names.h"

namespace tensorferry {
namespace {

constexpr const char* kStackedExperts[] = {".gate_up_proj", ".down_proj"};

// A model's weights under the names that transformers' modules give them. Version 4 has a module
// for each expert, and version 5 two parameters for all of them.
class ModuleWeights {
 public:
  explicit ModuleWeights(Model model) : family_(*model.architecture.family) {
    model.variant = family_.hf.published;
    model.variant.legacy_moe_module = false;
    for (const bool is_stacked : {true, false}) {
      model.variant.fused_hf_experts = is_stacked;
      if (!is_stacked) model.variant.hf_experts_inputs_first = false;
      for (Weight& weight : weights_of(model)) {
        if (weight.hf.name.empty() || (!is_stacked && !contains(weight.hf.name, "{}"))) continue;
        weights_[weight.hf.name].push_back(std::move(weight));
      }
    }
  }

  // Those in one tensor, with each expert apart.
  std::vector<Weight> in(const std::string& stored) const {
    const std::string name =
        replace_all(module_tensor_name(family_, stored), ".block_sparse_moe.", ".mlp.");
    const std::string general = for_any_expert(name);
    const auto found = weights_.find(general);
    if (found == weights_.end()) return {};
    if (general == name) return split_experts(found->second);
    const Weight& all = found->second[0];
    const int64_t expert = std::strtoll(&name[general.find("{}")], nullptr, 10);
    if (expert >= all.experts) return {};
    return {expert_of(all, expert)};
  }

 private:
  const Family& family_;
  std::map<std::string, std::vector<Weight>> weights_;
};

[[noreturn]] void refuse_foreign(const Adapter& adapter, const Tensor& tensor, const Model& model) {
  const std::string base = adapter.peft->file().text("base_model_name_or_path");
  fail(
      "{} in {} belongs to no weight of the base, a {} of {}. Give the model that the adapter was "
      "trained on{}.",
      tensor.name, adapter.path.string(), model.architecture.family->title,
      count_of(model.architecture.depth(), "layer"),
      base.empty() ? "" : ", which it calls " + base);
}

// The base may have been read without parts that text never passes through.
bool is_left_out(const std::string& name, const Model& model) {
  if (is_tower(name) && !model.architecture.vision) return true;
  return hf_only_kind(name) == HfOnly::kAudio;
}

// Which of a stacked tensor's axes 1 and 2 has the inputs, which are the block's first axis.
size_t input_axis(const Weight& expert) { return expert.hf.placement.axes[1].at(0) == 0 ? 1 : 2; }

class PeftReader {
 public:
  PeftReader(const Adapter& adapter, const Model& model)
      : adapter_(adapter), config_(*adapter.peft), model_(model), weights_(model) {}

  std::vector<LoraUpdate> read() {
    const std::vector<PeftModule> modules = modules_of(adapter_);
    std::vector<Stack> stacks;
    for (const PeftModule& module : modules) {
      if (is_left_out(module.name + ".weight", model_)) continue;
      if (module.is_stack()) {
        stacks.push_back(stack_of(module));
      } else {
        add_matrix(module);
      }
    }
    for (const Stack& stack : stacks) add_stack(stack, stacks);
    require_every_layer(modules);
    return std::move(updates_);
  }

 private:
  struct Stack {
    const PeftModule& module;
    std::string parameter;
    std::vector<Weight> experts;
    // Whether lora_A has the inputs. A square matrix does not show it.
    std::optional<bool> a_has_inputs;
  };

  void add(const Weight& weight, const std::string& path, const Tensor& a, const FactorAxes& of_a,
           const Tensor& b, const FactorAxes& of_b) {
    auto [settings, is_new] = settings_.try_emplace(path);
    if (is_new) settings->second = {config_.rank_of(path), config_.scale_of(path)};
    const auto [rank, scale] = settings->second;
    if (!adapted_.insert(WeightKey::of(weight)).second) {
      fail("{} has two pairs of factors for {}. Save only one.", adapter_.path.string(),
           weight.hf.name);
    }
    updates_.push_back({WeightKey::of(weight),
                        stored_factor(a, adapter_.path, weight.block, weight.hf, of_a, rank),
                        stored_factor(b, adapter_.path, weight.block, weight.hf, of_b, rank),
                        scale});
  }

  void add_matrix(const PeftModule& module) {
    const std::vector<Weight> weights = weights_.in(module.name + ".weight");
    if (weights.empty() || weights[0].hf.shape.size() != 2)
      refuse_foreign(adapter_, module.a, model_);
    const bool is_parameter = config_.targets_parameter(module.path + ".weight");
    if (!is_parameter && weights[0].layer >= 0 &&
        !config_.targets(module.path, weights[0].layer).value_or(true)) {
      fail(
          "{} has factors for {}, which {} does not target, so PEFT would not load them. Use the "
          "adapter's own.",
          adapter_.path.string(), module.path, config_.file().origin());
    }
    const size_t inputs = module.is_embedding() ? 0 : 1;
    for (const Weight& weight : weights) {
      add(weight, is_parameter ? module.path + ".weight" : module.path, module.a,
          {{kRankAxis}, {inputs}}, module.b, {{1 - inputs}, {kRankAxis}});
    }
  }

  // The factors are not named after their parameter, but the two parameters never have one shape.
  Stack stack_of(const PeftModule& module) const {
    for (const char* parameter : kStackedExperts) {
      std::vector<Weight> experts = weights_.in(module.name + parameter);
      if (experts.empty()) refuse_foreign(adapter_, module.a, model_);
      const size_t axis = input_axis(experts[0]);
      const Shape sides = {experts[0].hf.shape[axis], experts[0].hf.shape[3 - axis]};
      const Shape found = {module.a.shape[1], module.b.shape[0]};
      if (!std::is_permutation(sides.begin(), sides.end(), found.begin())) continue;
      return {module, module.path + parameter, std::move(experts),
              sides[0] == sides[1] ? std::nullopt : std::optional(sides == found)};
    }
    fail(
        "the LoRA factors of {} in {} are {} and {}, which fit none of the base's experts. Check "
        "that the adapter was trained on this base.",
        module.path, adapter_.path.string(), format_shape(module.a.shape),
        format_shape(module.b.shape));
  }

  // PEFT once took every stack for [experts, inputs, outputs], as GPT-OSS has them. It now goes by
  // a mark on the module.
  bool a_has_inputs(const Stack& stack, const std::vector<Stack>& all) const {
    if (stack.a_has_inputs) return *stack.a_has_inputs;
    for (const Stack& other : all) {
      if (other.a_has_inputs) return *other.a_has_inputs;
    }
    const bool is_interleaved =
        !weights_.in(stack.module.name + kStackedExperts[0])[0].hf.placement.pitches.empty();
    const bool is_recent = !natural_less(config_.file().text("peft_version"), "0.22");
    if (is_interleaved || (is_recent && input_axis(stack.experts[0]) == 2)) return true;
    fail(
        "{} is square, and {} does not show which way round its factors are. Merge the adapter "
        "with the PEFT that trained it.",
        stack.parameter, adapter_.path.string());
  }

  // lora_A has each expert's ranks together, and lora_B each rank's experts.
  void add_stack(const Stack& stack, const std::vector<Stack>& all) {
    const PeftModule& module = stack.module;
    const size_t inputs = input_axis(stack.experts[0]);
    const size_t outputs = 3 - inputs;
    const bool is_usual = a_has_inputs(stack, all);
    for (const Weight& expert : stack.experts) {
      if (is_usual) {
        add(expert, stack.parameter, module.a, {{0, kRankAxis}, {inputs}}, module.b,
            {{outputs}, {kRankAxis, 0}});
      } else {
        add(expert, stack.parameter, module.b, {{inputs}, {kRankAxis, 0}}, module.a,
            {{0, kRankAxis}, {outputs}});
      }
    }
  }

  // Every factor of a shallower model would fit, so only the targets show that it is another.
  void require_every_layer(const std::vector<PeftModule>& modules) const {
    std::set<std::string> seen;
    for (const PeftModule& module : modules) {
      const std::string tensor = module.name + ".weight";
      if (!tensor.starts_with("model.layers.") || for_any_expert(tensor) != tensor) continue;
      const std::string number = ".layers." + split(tensor, '.')[2] + ".";
      if (!seen.insert(replace_all(tensor, number, ".")).second) continue;
      for (int64_t layer = 0; layer < model_.architecture.depth(); ++layer) {
        const std::string other = fmt::format(".layers.{}.", layer);
        const std::vector<Weight> weights = weights_.in(replace_all(tensor, number, other));
        const std::string path = replace_all(module.path, number, other);
        if (weights.empty() || adapted_.contains(WeightKey::of(weights[0])) ||
            !config_.targets(path, layer).value_or(false))
          continue;
        fail(
            "{} has no factors for {}, although it targets that module. It was trained on another "
            "base than this one of {}, or has lost them.",
            adapter_.path.string(), path, count_of(model_.architecture.depth(), "layer"));
      }
    }
  }

  const Adapter& adapter_;
  const PeftConfig& config_;
  const Model& model_;
  ModuleWeights weights_;
  std::map<std::string, std::pair<int64_t, double>> settings_;  // The rank and the scale.
  std::set<WeightKey> adapted_;
  std::vector<LoraUpdate> updates_;
};

}  // namespace

std::vector<LoraUpdate> peft_updates(const Adapter& adapter, const Model& model) {
  return PeftReader(adapter, model).read();
}

std::vector<Replacement> peft_replacements(const Adapter& adapter, const Model& model) {
  std::vector<Replacement> replacements;
  if (adapter.saved.empty()) return replacements;
  const ModuleWeights all(model);
  for (const auto& [name, tensor] : adapter.saved) {
    if (is_left_out(name, model)) continue;
    const std::vector<Weight> weights = all.in(name);
    if (weights.empty()) refuse_foreign(adapter, tensor, model);
    if (tensor.shape != weights[0].hf.shape) {
      fail("{} in {} is {}, but the base's is {}. Check that the adapter was trained on this base.",
           tensor.name, adapter.path.string(), format_shape(tensor.shape),
           format_shape(weights[0].hf.shape));
    }
    for (const Weight& weight : weights)
      replacements.push_back({WeightKey::of(weight), tensor, weight.hf.placement, {}});
  }
  return replacements;
}

Strings left_out_of(const Adapter& adapter, const Model& model) {
  Strings names;
  for (const auto* part : {&adapter.factors, &adapter.saved}) {
    for (const auto& [name, tensor] : *part) {
      if (is_left_out(name, model)) names.push_back(tensor.name);
    }
  }
  return names;
}

}  // namespace tensorferry
