#include "rollout/source.h"

#include <algorithm>

#include "base/error.h"
#include "formats/quantized/block_scales.h"
#include "identify/identify.h"
#include "identify/observe.h"
#include "identify/padding.h"
#include "lora/merge.h"
#include "lora/peft_adapter.h"
#include "model/family.h"
#include "model/folds.h"
#include "plan/folded_norms.h"
#include "rollout/stacking.h"
#include "rollout/tunix_source.h"
#include "weight_tree/hash_tables.h"

namespace tensorferry {
namespace {

WeightTree maxtext_tree(Checkpoint checkpoint) {
  std::erase_if(checkpoint.tensors, [](const Tensor& t) { return !is_rollout_weight(t.name); });
  std::optional<Side> side;
  for (const Tensor& tensor : checkpoint.tensors) {
    if (element_count(tensor.shape) == 0) {
      fail("{} is {}, which is empty. Give its weights.", tensor.name, format_shape(tensor.shape));
    }
    // A part of a model may lack the tensors that a flat file is otherwise known by.
    if (contains(tensor.name, "decoder.")) side = Side::kMaxText;
  }
  WeightTree tree = weight_tree(std::move(checkpoint), side);
  if (tree.side == Side::kHf && !tree.is_tunix) {
    fail(
        "{} has no MaxText weights, which a rollout starts from. Import a Hugging Face model with "
        "`tensorferry convert` first.",
        tree.checkpoint.path.string());
  }
  return tree;
}

// The request without what describes the sampler.
ModelRequest about_source(ModelRequest request) {
  for (Overrides* said : {&request.file, &request.overrides}) {
    for (const char* key : {"padded_base_moe_mlp_dim", "prefuse_moe_weights", "scan_layers"}) {
      said->erase(key);
    }
  }
  return request;
}

void refuse_lora_on_live_arrays(const WeightTree& tree, const RolloutOptions& options) {
  if (adapter_path(options.request).empty() &&
      ((options.sampler == Sampler::kDirect && !tree.is_tunix) || !has_lora_factors(tree)))
    return;
  fail(
      "the source has LoRA factors, and live arrays are only moved. Merge them first, or roll the "
      "factors out with their kernels to the direct target, which has a place for them.");
}

// Codes that were moved without their scales would be wrong weights.
void refuse_live_fp8(const WeightTree& tree) {
  for (const auto& [name, tensor] : tree.tensors) {
    if (as_quantized(tensor) == nullptr &&
        (!is_float(tensor.dtype) || is_plain_float(tensor.dtype)))
      continue;
    fail("{} is quantised, and live arrays must not be. Dequantise them, or roll out a saved step.",
         tree.stored_name(name));
  }
}

// A sampler that got the base alone would run the untrained model. The direct target has a place
// for factors that lie in the tree.
Adapter adapter_to_merge(ModelSource& source, Sampler sampler, Notes& notes) {
  if (!source.adapter && (sampler == Sampler::kDirect || !has_lora_factors(source.tree))) return {};
  if (source.tree.side == Side::kHf) {
    fail(
        "a rollout needs a MaxText base. Import {} with `tensorferry convert`, and give the result "
        "as --base.",
        source.tree.checkpoint.path.string());
  }
  return take_adapter_to_merge(source, notes);
}

Mismatches mismatches(const WeightTree& tree, const Model& model) {
  const Blueprint expected = expected_in(tree, weights_of(model));
  Mismatches found = find_mismatches(expected, tree);
  // No tensor is optional here: each must have somewhere to go.
  for (const auto* part : {&tree.tensors, &tree.vision, &tree.hf_only}) {
    for (const auto& [name, tensor] : *part) {
      if (!expected.contains(name) && !is_one_of(name, found.extra)) found.extra.push_back(name);
    }
  }
  return found;
}

Settings with_depth(const WeightTree& tree, const Stacking& stacking, const Settings& settings,
                    bool is_cycle_stated) {
  Settings usual = settings.with(stacking.depth_settings(stacking.cycle()));
  if (is_cycle_stated || stacking.slots() < 2 || stacking.slots() == stacking.cycle() ||
      mismatches(tree, model_from_settings(usual)).extra.empty()) {
    return usual;
  }
  return settings.with(stacking.depth_settings(stacking.slots()))
      .with({{kCycleKey, format_setting(stacking.slots())}});
}

// Blocks of unlike layers, or leftover layers alone, show their depth only in a whole model.
Settings with_depth_of_blocks(const WeightTree& tree, const Settings& settings) {
  const auto is_in_block = [](const auto& entry) {
    return is_one_of(ScanLayout::parse(entry.first).stack,
                     {ScanLayout::kBlocks, ScanLayout::kRemainder});
  };
  if (tree.embedding() == nullptr ||
      std::none_of(tree.tensors.begin(), tree.tensors.end(), is_in_block)) {
    return settings;
  }
  const Overrides sizes = observe_sizes(tree, settings);
  if (!sizes.contains(kDepthKey)) return settings;
  Settings observed = settings.with({{kDepthKey, sizes.at(kDepthKey)}});
  const Strings missing = mismatches(tree, model_in(tree, observed)).missing;
  const auto is_of_a_layer = [](const std::string& name) { return contains(name, "layer"); };
  return std::any_of(missing.begin(), missing.end(), is_of_a_layer) ? settings : observed;
}

Model with_sizes(const WeightTree& tree, const Settings& settings, const Overrides& stated,
                 Notes& notes) {
  Overrides sizes = observe_sizes(tree, settings);
  if (tree.head() != nullptr && settings.flag("logits_via_embedding")) {
    sizes["logits_via_embedding"] = "false";
  }
  // Only the key heads' product with their size shows, and a wrong split would reorder rows.
  sizes.erase("gdn_num_key_heads");
  std::erase_if(sizes, [&](const auto& entry) {
    return stated.contains(entry.first) ||
           is_one_of(entry.first, {kDepthKey, "first_num_dense_layers", kCycleKey});
  });
  Model model = model_from_settings(settings.with(sizes));
  if (!sizes.empty()) {
    notes.warn(fmt::format("the source is not the size of {}. Taking {} from its shapes.",
                           model.name(), format_overrides(sizes)));
  }
  return model;
}

void observe_model(RolloutSource& source, const Settings& named, const ModelRequest& request,
                   Sampler sampler, Notes& notes) {
  const WeightTree& tree = source.tree;
  Settings settings = named.with(observe_extras(tree))
                          .with(observe_layout(tree))
                          .with({{"use_multimodal", format_setting(!tree.vision.empty())}});
  Overrides stated = request.overrides;
  // The stacks of such a family have no places to count, so only a whole model shows its depth.
  if (family_of(settings).maxtext.scan.own_slot != nullptr && tree.embedding() != nullptr)
    stated.emplace(kDepthKey, settings.with(observe_sizes(tree, settings)).text(kDepthKey));
  const Stacking stacking(tree, settings, stated);
  source.aliases.turn_late_axes(source.tree, stacking.scan_axis());
  settings = settings.with(observe_layout(tree));
  settings = with_depth(tree, stacking, settings, request.overrides.contains(kCycleKey));
  try {
    if (!request.overrides.contains(kDepthKey)) settings = with_depth_of_blocks(tree, settings);
    source.model = with_sizes(tree, settings, request.overrides, notes);
  } catch (const InputError&) {
    // Unscanning needs the names alone, so the sizes need not make a model.
    if (sampler != Sampler::kDirect) throw;
    source.model = model_from_settings(settings);
  }
}

void require_same_stacking(const RolloutSource& source) {
  const std::vector<Weight> weights = weights_of(source.model);
  const std::vector<Weight> flat = weights_of(unscanned(source.model));
  for (size_t i = 0; i < weights.size(); ++i) {
    const Tensor* tensor = source.tensor_of(weights[i]);
    if (tensor == nullptr) continue;
    const Shape& expected = weights[i].maxtext.shape;
    if (tensor->shape.size() != expected.size()) {
      fail("{} is {}, but in {} it has {} axes. Check the model's name, and how it was scanned.",
           tensor->name, format_shape(tensor->shape), source.model.name(), expected.size());
    }
    for (size_t axis = 0; axis < expected.size(); ++axis) {
      if (!is_layer_axis(weights[i].dims[axis], flat[i]) || tensor->shape[axis] == expected[axis])
        continue;
      fail(
          "{} stacks {} on its scan axis, but a depth of {} needs {} there. Check "
          "base_num_decoder_layers, param_scan_axis and {}.",
          tensor->name, count_of(tensor->shape[axis], "layer"),
          source.model.settings.text(kDepthKey), expected[axis], kCycleKey);
    }
  }
}

void check_tensors(const RolloutSource& source, Sampler sampler, Notes& notes) {
  const WeightTree& tree = source.tree;
  const std::string model = source.model.name();
  const Mismatches found = mismatches(tree, source.model);
  if (!found.extra.empty()) {
    Strings stored;
    for (const std::string& name : found.extra) stored.push_back(tree.stored_name(name));
    fail(
        "there is no target for {}: {} has no such tensor. Check the model's name and settings, or "
        "leave the tensor out of the source.",
        list_some(stored), model);
  }
  require_same_stacking(source);
  if (!found.misshapen.empty()) {
    const std::string& name = found.misshapen.front();
    const std::string text =
        fmt::format("{} is {}, but the other tensors and the settings of {} make it {}.",
                    tree.stored_name(name), format_shape(tree.find(name)->shape), model,
                    format_shape(expected_in(tree, weights_of(source.model)).at(name)));
    if (sampler != Sampler::kDirect) fail("{} State the sizes that it was trained with.", text);
    notes.warn(text + " It keeps its own sizes.");
  }
  if (!found.missing.empty()) {
    notes.warn(fmt::format("the source lacks {} of {}, which the sampler will not get: {}.",
                           count_of(found.missing.size(), "tensor"), model,
                           list_some(found.missing)));
  }
}

// These depend on a tensor's values, which a plan for live arrays never sees.
void compute_hf_values(RolloutSource& source, bool is_stored) {
  const std::vector<Weight> weights = weights_of(source.model);
  for (const Weight& weight : weights) {
    const Tensor* tensor = source.tensor_of(weight);
    if (is_stored || tensor == nullptr ||
        !(weight.takes_folded_norm || weight.role == Role::kHashTable))
      continue;
    fail(
        "Hugging Face's form of {} is computed only from a checkpoint. Use the direct target, or "
        "roll out a saved step.",
        tensor->name);
  }
  for (auto& [name, kernel] : kernels_with_folded_norms(source.tree, weights))
    source.tree.tensors[name] = std::move(kernel);
  if (const Experts* experts = source.model.architecture.experts())
    read_hash_tables_as_integers(source.tree, experts->count);
}

}  // namespace

WeightLocation RolloutSource::location_of(const Weight& weight) const {
  if (tree.side == Side::kMaxText) return weight.maxtext;
  return stored.at({weight.layer, weight.role})
      .location(Side::kHf, std::max<int64_t>(weight.expert, 0));
}

bool is_rollout_weight(const std::string& stored_name) {
  const Strings parts = split(stored_name, '.');
  return !parts.empty() && is_weight(stored_name) &&
         std::none_of(parts.begin(), parts.end(), [](std::string_view part) {
           part.remove_prefix(std::min(part.find_first_not_of('_'), part.size()));
           return part.starts_with("cache") || part.starts_with("rngs") ||
                  part.starts_with("intermediates");
         });
}

bool is_layer_axis(const Dim& dim, const Weight& unscanned) {
  return dim.is_slot &&
         std::none_of(unscanned.dims.begin(), unscanned.dims.end(),
                      [&](const Dim& kept) { return kept.is_slot && kept.logical == dim.logical; });
}

Model unscanned(Model model) {
  model.form.scanned = false;
  model.form.flat_experts = false;
  model.pipeline.reset();
  return model;
}

RolloutSource identify_source(Checkpoint checkpoint, const RolloutOptions& options, Notes& notes) {
  const bool is_stored = !checkpoint.encoding.empty();
  const bool is_direct = options.sampler == Sampler::kDirect;
  const bool is_peft = is_peft_adapter(checkpoint);
  WeightTree tree =
      is_peft ? weight_tree(std::move(checkpoint)) : maxtext_tree(std::move(checkpoint));
  if (!is_stored) {
    refuse_lora_on_live_arrays(tree, options);
    refuse_live_fp8(tree);
  }
  const bool is_tunix = tree.is_tunix;
  ModelSource opened = source_of(
      std::move(tree), about_source(options.request),
      is_direct && !is_tunix && !is_peft ? JoinBase::kIfGiven : JoinBase::kIfFound, notes);
  if ((is_tunix || is_peft) && opened.tree.side == Side::kHf)
    return source_from_tunix(std::move(opened), options.sampler, notes);
  const Adapter adapter = adapter_to_merge(opened, options.sampler, notes);
  leave_out_unwanted_parts(opened.tree, opened.request, notes);
  RolloutSource source;
  source.aliases.split_nested_cycles(opened.tree, opened.request);
  source.tree = opened.tree;
  const ModelRequest request = opened.request;
  const Purpose purpose = is_direct ? Purpose::kRescan : Purpose::kExport;
  // Without saved settings the tree may be any part of a model, which must be fitted otherwise.
  const bool is_whole =
      is_stored && opened.lineage.has_settings() && !has_lora_factors(opened.tree);
  bool has_config = false;
  bool is_assumed = is_stored && !opened.lineage.has_settings();
  if (is_whole) {
    const Identity identity = identify(std::move(opened), purpose, notes);
    source.model = identity.model;
    is_assumed = !identity.assumed.empty();
    has_config = identity.config.has_value();
    const Stacking stacking(source.tree, source.model.settings, request.overrides);
    if (request.overrides.contains(kCycleKey)) stacking.depth_settings(stacking.cycle());
  } else {
    observe_model(source, expected_settings(opened, purpose, notes).traced.values(), request,
                  options.sampler, notes);
  }
  const Variant published = source.model.architecture.family->hf.published;
  source.model.variant = observe_variant(source.tree);
  source.model.variant.fused_hf_experts = published.fused_hf_experts;
  source.model.variant.hf_experts_inputs_first = published.hf_experts_inputs_first;
  source.model.variant.legacy_moe_module = published.legacy_moe_module;
  check_tensors(source, options.sampler, notes);
  KnownModel known{std::move(source.tree), source.model};
  if (is_stored && !has_config && !is_direct && known.tree.embedding() != nullptr)
    find_vocabulary_padding(known);
  merge_adapter(known, adapter, notes);
  source.tree = std::move(known.tree);
  source.model = known.model;
  if (is_direct) return source;
  if (options.sampler == Sampler::kHf) compute_hf_values(source, is_stored);
  announce_folds(source.model, weights_of(source.model), notes);
  if (is_assumed) {
    notes.say(
        fmt::format("nothing records how the source was trained, so its RoPE order and scales are "
                    "assumed from {}. {}",
                    source.model.name(), kRemedyForAssumption));
  }
  return source;
}

}  // namespace tensorferry
