#include "weight_tree/weight_tree.h"

#include <algorithm>

#include "base/error.h"
#include "formats/safetensors/reader.h"
#include "model/blocks/embedding.h"
#include "model/blocks/lora_factors.h"
#include "model/blocks/mtp.h"
#include "model/family.h"
#include "model/hf_names.h"
#include "model/precision.h"
#include "model/tunix_spelling.h"
#include "weight_tree/heads.h"
#include "weight_tree/lora_metadata.h"
#include "weight_tree/quantization.h"
#include "weight_tree/tunix_tree.h"
#include "weight_tree/wrappers.h"

namespace tensorferry {
namespace {

bool is_nnx_leaf(const std::string& name) {
  return name.ends_with(".value") || name.ends_with(".raw_value");
}

std::string maxtext_name(const std::string& stored) {
  Strings parts = split(stored, '.');
  if (is_nnx_leaf(stored)) parts.pop_back();
  std::string name;
  for (const std::string& part : parts) {
    if (name.empty() &&
        is_one_of(part, {"params", "base", "model", "model_params", "nnx_aux", "MoEBiasVar",
                         "Tid2EidVar", "Glm5RouterBias", "LineageRouterBiasVar"}))
      continue;
    // m3's Qwen3 has the usual weights, in a list within `layers`.
    if (name == "decoder.layers.layers" && is_digits(part)) name = "decoder.layers";
    // An NNX list spells layers_0 as layers, 0.
    if (!name.empty()) name += is_digits(part) ? '_' : '.';
    name += part;
  }
  return name;
}

std::string hf_name(std::string name) {
  // A multimodal model nests its language model, in two ways; a bare model has no prefix.
  if (name.starts_with("language_model.")) name.erase(0, name.find('.') + 1);
  name = replace_all(std::move(name), "model.language_model.", "model.");
  if (is_tower(name)) {
    if (name.starts_with("model.")) name.erase(0, name.find('.') + 1);
    return replace_all(name, "vision_tower.vision_model.", "vision_tower.");
  }
  const std::string_view first = std::string_view(name).substr(0, name.find('.'));
  const bool bare = first == "layers" || first == "norm" || first.starts_with("embed_tokens") ||
                    first.starts_with("per_layer_");
  if (bare) name.insert(0, "model.");
  return name;
}

// A large mixture has a quarter of a million of these, which are not worth taking apart.
bool is_hf_expert(const std::string& name) {
  const bool is_in_layer = name.starts_with("model.layers.") || name.starts_with("layers.") ||
                           name.starts_with("language_model.model.layers.") ||
                           name.starts_with("model.language_model.layers.");
  return is_in_layer && (name.ends_with(".weight") || name.ends_with(".weight_scale_inv")) &&
         contains(name, ".experts.");
}

bool is_hf_only(const std::string& name, Side side) {
  return side == Side::kHf && hf_only_kind(name) != HfOnly::kNone;
}

template <typename Tree>
auto& part_for(const std::string& name, Tree& tree) {
  // An adapter is taken whole, with any factors that it has on a tower.
  if (tree.is_tunix && is_lora_factor(name)) return tree.tensors;
  return is_tower(name) ? tree.vision : is_hf_only(name, tree.side) ? tree.hf_only : tree.tensors;
}

Strings names_in_any_family(const char* OuterNames::*weight) {
  Strings names;
  for (const Family& family : families()) {
    const char* name = family.maxtext.outer.*weight;
    if (name != nullptr && !is_one_of(name, names)) names.emplace_back(name);
  }
  return names;
}

const Strings& embedding_names() {
  static const Strings names = names_in_any_family(&OuterNames::embedding);
  return names;
}

const Tensor* find_any(const WeightTree& tree, const Strings& names) {
  for (const std::string& name : names) {
    if (const Tensor* tensor = tree.find(name)) return tensor;
  }
  return nullptr;
}

bool has_maxtext_names(const Checkpoint& checkpoint) {
  return std::any_of(checkpoint.tensors.begin(), checkpoint.tensors.end(),
                     [](const Tensor& tensor) {
                       if (tensor.name.starts_with("model.layers.") || is_hf_expert(tensor.name))
                         return false;
                       const std::string name = maxtext_name(tensor.name);
                       return is_one_of(name, embedding_names()) || name == kMaxTextFinalNorm ||
                              name.ends_with(".kernel_lora_a");
                     });
}

// Flax's FP8 operations keep scales and histories for the next step. The kernels stay floats.
bool is_fp8_statistic(const Strings& parts) {
  if (is_one_of("_overwrite_with_gradient", parts)) return true;
  for (size_t i = 1; i < parts.size(); ++i) {
    const std::string operation = lowercase(parts[i - 1]);
    if (contains(operation, "fp8") &&
        (parts[i].ends_with("_amax_history") || parts[i].ends_with("_scale")))
      return true;
  }
  return false;
}

bool is_diloco_state(const Checkpoint& checkpoint) {
  return std::any_of(checkpoint.filtered_out.begin(), checkpoint.filtered_out.end(),
                     [](const std::string& name) { return name.starts_with("inner_state."); });
}

void note_how_it_was_saved(const WeightTree& tree, Notes& notes) {
  const std::string path = tree.checkpoint.path;
  // An adapter's names always have PEFT's prefix.
  if (!tree.wrappers.empty() && !is_present(tree.checkpoint.folder() / kAdapterFile)) {
    notes.say(fmt::format(
        "reading the names in {} without '{}', which a wrapper of the model added. transformers "
        "needs the plain names, which `convert --to hf` writes.",
        path, join(tree.wrappers, "' and '")));
  }
  if (is_saved_without_head(tree)) {
    notes.say(
        fmt::format("{} was saved without a language-model head, as embedding models are.", path));
  }
  if (is_diloco_state(tree.checkpoint)) {
    notes.say(
        fmt::format("{} is a DiLoCo state. Reading its global weights, which are those of the last "
                    "synchronisation, and not the replicas' in inner_state.",
                    path));
  }
}

std::string maxtext_layout(const Checkpoint& checkpoint) {
  if (is_diloco_state(checkpoint)) return "train state";
  for (const std::string& name : checkpoint.filtered_out) {
    if (name.starts_with("opt")) return "train state";
  }
  for (const Tensor& tensor : checkpoint.tensors) {
    if (is_nnx_leaf(tensor.name)) return tensor.name.starts_with("base.") ? "NNX-RL" : "NNX-SFT";
  }
  return "Linen";
}

}  // namespace

HfOnly hf_only_kind(const std::string& name) {
  if (name.starts_with("mtp.") || name.starts_with("model.mtp_layers.")) return HfOnly::kMtpModule;
  if (name.starts_with("model.layers.")) {
    const bool is_copy =
        name.ends_with(".shared_head.head.weight") || name.ends_with(".embed_tokens.weight");
    return is_copy ? HfOnly::kMtpCopy : HfOnly::kNone;
  }
  return contains(name, "audio_tower.") || contains(name, "embed_audio.") ? HfOnly::kAudio
                                                                          : HfOnly::kNone;
}

Strings WeightTree::hf_only_names(HfOnly kind) const {
  Strings names;
  for (const auto& [name, tensor] : hf_only) {
    if (hf_only_kind(name) == kind) names.push_back(tensor.name);
  }
  return names;
}

const Tensor* WeightTree::find(const std::string& name) const {
  const auto& part = part_for(name, *this);
  const auto found = part.find(name);
  return found == part.end() ? nullptr : &found->second;
}

const Tensor* WeightTree::embedding() const {
  return is_tunix ? find(kTunixEmbedding) : find_any(*this, embedding_names());
}

const Tensor* WeightTree::head() const {
  static const Strings names = names_in_any_family(&OuterNames::head);
  return is_tunix ? find(kTunixHead) : find_any(*this, names);
}

std::string WeightTree::stored_name(const std::string& name) const {
  if (const Tensor* tensor = find(name)) return tensor->name;
  if (side == Side::kHf && !is_tunix)
    return hf_family != nullptr ? published_name(*hf_family, name) : name;
  for (const auto& [other, tensor] : tensors) {
    const size_t at = tensor.name.find(other);
    if (at != std::string::npos) return std::string(tensor.name).replace(at, other.size(), name);
  }
  return name;
}

bool is_weight(const std::string& stored_name) {
  if (is_hf_expert(stored_name)) return true;
  const Strings parts = split(stored_name, '.');
  // A train state keeps the routers' own variables among its RNG state.
  if (parts[0] == "nnx_aux" && decides_experts(stored_name)) return true;
  return !is_one_of(parts[0], {"opt_state", "optimizer", "optimizer_state", "step", "nnx_aux",
                               "inner_state", "outer_opt_state", "all_hidden_states"}) &&
         !is_one_of("rngs", parts) && !is_one_of("rotary_emb", parts) && !is_fp8_statistic(parts);
}

WeightTree open_weights(const Path& path, Notes& notes) {
  WeightTree tree = weight_tree(open_checkpoint(path, notes, is_weight));
  note_how_it_was_saved(tree, notes);
  return tree;
}

WeightTree weight_tree(Checkpoint checkpoint, std::optional<Side> side) {
  std::erase_if(checkpoint.tensors, [&](const Tensor& tensor) {
    if (is_weight(tensor.name)) return false;
    checkpoint.filtered_out.push_back(tensor.name);
    return true;
  });
  if (checkpoint.tensors.empty() && recorded_lora_settings(checkpoint).flag("enable_lora")) {
    fail(
        "{} holds no weights: under lora.enable_lora=true, the pre-trainer of MaxText 0.2.7 saves "
        "none. They cannot be recovered. Train LoRA with train_sft.",
        checkpoint.path.string());
  }
  if (checkpoint.tensors.empty()) {
    fail("{} holds no weights. Give the path of the model's parameters.", checkpoint.path.string());
  }
  WeightTree tree;
  tree.is_tunix = has_tunix_names(checkpoint);
  const bool is_maxtext = !tree.is_tunix && (side ? side == Side::kMaxText
                                                  : checkpoint.format == Format::kOrbax ||
                                                        has_maxtext_names(checkpoint));
  tree.side = is_maxtext ? Side::kMaxText : Side::kHf;
  tree.layout = is_maxtext ? maxtext_layout(checkpoint) : tree.is_tunix ? "Tunix" : "Hugging Face";
  const Wrappers wrappers = is_maxtext || tree.is_tunix ? Wrappers() : Wrappers(checkpoint.tensors);
  tree.wrappers = wrappers.found();
  for (Tensor& tensor : std::exchange(checkpoint.tensors, {})) {
    std::string name = is_maxtext      ? maxtext_name(tensor.name)
                       : tree.is_tunix ? tunix_name(tensor.name)
                                       : hf_name(wrappers.unwrapped(tensor.name));
    auto& part = part_for(name, tree);
    const auto [entry, is_new] = part.try_emplace(std::move(name));
    if (!is_new) {
      fail("{} has both {} and {}, which are the same weight. Save only one.",
           checkpoint.path.string(), entry->second.name, tensor.name);
    }
    entry->second = std::move(tensor);
  }
  tree.checkpoint = std::move(checkpoint);
  dequantize(tree);
  return tree;
}

Blueprint expected_in(const WeightTree& tree, const std::vector<Weight>& weights) {
  if (tree.side == Side::kHf) return blueprint_of(weights, Side::kHf);
  Blueprint state;
  bool is_saved = false;
  for (const Weight& weight : weights) {
    if (!weight.is_state) continue;
    state.emplace(weight.maxtext.name, weight.maxtext.shape);
    is_saved |= tree.find(weight.maxtext.name) != nullptr;
  }
  Blueprint expected = blueprint_of(weights, tree.side);
  if (is_saved) expected.merge(state);
  return expected;
}

bool lacks_state(const WeightTree& tree, const std::vector<Weight>& weights) {
  bool has_state = false;
  for (const Weight& weight : weights) {
    if (!weight.is_state) continue;
    if (tree.side == Side::kHf || tree.find(weight.maxtext.name) != nullptr) return false;
    has_state = true;
  }
  return has_state;
}

Mismatches find_mismatches(const Blueprint& expected, const WeightTree& tree) {
  Mismatches found;
  const auto add_extra = [&](const std::string& name) {
    // Later MaxText releases give each MTP layer a norm of its own.
    const bool optional = name.starts_with(kMtpBlock) && name.ends_with("_final_norm.scale");
    if (!optional && !is_lora_factor_of_experts(name)) found.extra.push_back(name);
  };
  // Both are in the order of names, and a large mixture has too many to look each up.
  auto held = tree.tensors.begin();
  for (const auto& [name, shape] : expected) {
    for (; held != tree.tensors.end() && held->first < name; ++held) add_extra(held->first);
    const Tensor* tensor = nullptr;
    if (held != tree.tensors.end() && held->first == name) tensor = &(held++)->second;
    if (&part_for(name, tree) != &tree.tensors) tensor = tree.find(name);
    if (tensor == nullptr) {
      found.missing.push_back(name);
    } else if (tensor->shape != shape) {
      found.misshapen.push_back(name);
    }
  }
  for (; held != tree.tensors.end(); ++held) add_extra(held->first);
  // A tower that the model is not said to have is judged apart.
  const auto is_expected = [&](const auto& entry) { return expected.contains(entry.first); };
  if (std::any_of(tree.vision.begin(), tree.vision.end(), is_expected)) {
    for (const auto& entry : tree.vision) {
      if (!is_expected(entry)) found.extra.push_back(entry.first);
    }
  }
  for (Strings* names : {&found.missing, &found.extra, &found.misshapen}) {
    std::sort(names->begin(), names->end(), natural_less);
  }
  return found;
}

}  // namespace tensorferry
