#include <algorithm>
#include <set>

#include "base/json.h"
#include "convert/source_model.h"
#include "formats/safetensors/reader.h"
#include "formats/safetensors/writer.h"
#include "model/blocks/lora_factors.h"
#include "model/folds.h"
#include "model/hf_model.h"

namespace tensorferry {
namespace {

constexpr std::string_view kWeight = ".weight";

[[noreturn]] void refuse_kernel(const Weight& kernel) {
  fail(
      "{} has no module of its own in Hugging Face, so PEFT cannot hold its LoRA factors. Merge "
      "them instead, with --to hf and the base.",
      kernel.maxtext.name);
}

// The move of one factor. Its block is the kernel's along `axes`, and the rank.
Move factor_move(const Weight& kernel, const Weight& factor, const std::vector<size_t>& axes) {
  const bool is_a = factor.maxtext.name.ends_with(kLoraA);
  const size_t rank_axis = kernel.block.size();
  Move move{0, Shape(rank_axis, 1), factor.maxtext.placement, {}, {}};
  move.block.push_back(factor.block[is_a ? 1 : 0]);

  std::vector<size_t> flat;
  int64_t origin = 0;
  bool is_spread = false;
  for (const size_t axis : axes) {
    const Dim& dim = kernel.dims[axis];
    if (is_spread && dim.size != kernel.maxtext.shape[axis]) refuse_kernel(kernel);
    is_spread |= dim.size > 1;
    origin = origin * kernel.maxtext.shape[axis] + kernel.maxtext.placement.origin[axis];
    for (const size_t part : kernel.maxtext.placement.axes[axis]) {
      flat.push_back(part);
      move.block[part] = kernel.block[part];
    }
  }
  for (size_t k = 0; k < move.from.axes.size(); ++k) {
    std::vector<size_t>& group = move.from.axes[k];
    if (group.empty()) continue;
    const bool is_rank = group[0] == (is_a ? 1 : 0);
    group = is_rank ? std::vector{rank_axis} : flat;
    if (!is_rank) move.from.origin[k] = origin;
  }
  move.to = {kernel.hf.placement.axes, {0, 0}};
  move.to.axes[is_a ? 0 : 1] = {rank_axis};
  // What MaxText folds into the kernel, it has folded into the product too.
  if (!is_a) move.arithmetic = kernel.fold.to_hf;
  return move;
}

std::string module_of(const Weight& weight) {
  return weight.hf.name.substr(0, weight.hf.name.size() - kWeight.size());
}

Plan plan_adapter(const Adapter& adapter, const Model& model, const std::vector<Weight>& kernels,
                  std::optional<DType> dtype) {
  Plan plan;
  std::map<std::string, size_t> sources;
  for (const auto& [name, tensor] : adapter.factors) {
    sources[name] = plan.sources.size();
    plan.sources.push_back(tensor);
  }
  for (const Weight& kernel : kernels) {
    const WeightLocation& hf = kernel.hf;
    if (!is_whole_hf_matrix(kernel)) refuse_kernel(kernel);
    const KernelAxes axes(kernel);
    const LoraFactors factors = lora_factors(model, kernel, adapter.rank);
    const auto add = [&](const Weight& factor, const std::vector<size_t>& along, char letter,
                         const Shape& shape) {
      Move move = factor_move(kernel, factor, along);
      move.source = sources.at(factor.maxtext.name);
      const std::string name =
          fmt::format("base_model.model.{}.lora_{}.weight", module_of(kernel), letter);
      plan.outputs.push_back({{name, dtype.value_or(plan.sources[move.source].dtype), shape}, {}});
      plan.moves.push_back({std::move(move)});
    };
    add(factors.a, axes.inputs, 'A', {adapter.rank, hf.shape[1]});
    add(factors.b, axes.outputs, 'B', {hf.shape[0], adapter.rank});
  }
  return plan;
}

// PEFT adapts every module whose name ends in a target, so a short name serves only where all
// such modules have factors.
std::set<std::string> target_modules(const Model& model, const std::vector<Weight>& kernels) {
  const auto short_name = [](const std::string& module) {
    return module.substr(module.rfind('.') + 1);
  };
  std::set<std::string> adapted;
  for (const Weight& kernel : kernels) adapted.insert(module_of(kernel));
  std::set<std::string> in_part;
  for (const Weight& weight : weights_of(model)) {
    if (!weight.hf.name.ends_with(kWeight) || adapted.contains(module_of(weight))) continue;
    in_part.insert(short_name(module_of(weight)));
  }
  std::set<std::string> targets;
  for (const std::string& module : adapted) {
    targets.insert(in_part.contains(short_name(module)) ? module : short_name(module));
  }
  return targets;
}

Json peft_config(const Adapter& adapter, const std::set<std::string>& targets) {
  return {{"peft_type", "LORA"},
          {"task_type", "CAUSAL_LM"},
          {"base_model_name_or_path", nullptr},
          {"r", adapter.rank},
          {"lora_alpha", whole_if_possible(adapter.known_alpha())},
          {"lora_dropout", 0.0},
          {"target_modules", targets},
          {"bias", "none"},
          {"use_rslora", false},
          {"inference_mode", true}};
}

}  // namespace

Output peft_output(ModelSource source, const ConvertOptions& options, Notes& notes) {
  const bool is_alone = has_only_lora_factors(source.tree);
  const Adapter adapter = take_adapter(source, notes);
  WeightTree& tree = source.tree;
  if (adapter.empty()) {
    fail(
        "{} has no LoRA factors of MaxText's, so there is no adapter to export. Give the "
        "checkpoint that the LoRA run saved.",
        tree.checkpoint.path.string());
  }
  Output output;
  output.source_text = fmt::format("MaxText, LoRA factors of rank {}", adapter.rank);
  output.target_text = "PEFT adapter";
  output.destination.path = options.destination;
  output.destination.sources = tree.checkpoint.sources();

  if (is_alone) tree.tensors = adapter.factors;
  source.request = without_lora(source.request);
  const Identity identity = identify(std::move(source), Purpose::kExport, notes);
  const Model& model = identity.model;
  warn_of_assumptions(identity, notes);
  const std::vector<Weight> kernels = adapted_kernels(adapter, model);
  const std::string config = format_json(peft_config(adapter, target_modules(model, kernels)));
  announce_folds(model, kernels, notes);
  if (is_alone && options.target != Target::kPeft) {
    notes.say(fmt::format(
        "the output is a PEFT adapter, without its base. For a merged model, pass {} --to hf.",
        identity.lineage.base.empty() ? "the model that it adapts as --base, with" : "--base run"));
  }
  output.plan = plan_adapter(adapter, model, kernels, options.dtype);
  choose_tiles(output.plan, Tiling::kOutputOrder);
  output.destination.open = [](StagedOutput& staged, const std::vector<OutputTensor>& tensors) {
    return write_safetensors_file(staged, tensors, kAdapterFile);
  };
  output.destination.write_companions = [config](const Path& folder) {
    write_file(folder / "adapter_config.json", config);
  };
  return output;
}

}  // namespace tensorferry
