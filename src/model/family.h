#pragma once

#include <tensorferry/quantization.h>

#include <variant>

#include "base/json_fwd.h"
#include "config/hf_config.h"
#include "config/settings/maxtext_version.h"
#include "model/blocks/embedding.h"
#include "model/module.h"
#include "model/property.h"
#include "model/scan_layout.h"

namespace tensorferry {

// All that sets one family of models apart, as plain data and a few functions. Each file
// families/NAME.cc defines `Family NAME_family()`, and the build finds it there. What all families
// share is in model.cc and hf_model.cc, which call these functions to add the rest. A function that
// is null has nothing to add.

struct VisionTower;

// The names that MaxText's layers give their activations for rematerialisation.
struct RematTags {
  bool layer_input = true;
  bool attention_out = true;
  bool one_kv_proj = false;  // In place of key_proj and value_proj.
};

// What MaxText calls the weights around the layers. Models that its usual decoder does not build,
// such as those of the m3 back end, have names of their own. One that is null is not in the model.
struct OuterNames {
  const char* embedding = kMaxTextEmbedding;
  const char* final_norm = kMaxTextFinalNorm;
  const char* head = kMaxTextHead;
  bool has_mtp_block = true;  // Otherwise any MTP layers are among the family's extras.
  Strings lists;              // Modules at the root whose member list_0 is stored as list, 0.

  // A weight's path as MaxText spells it.
  std::string spelled(std::string name) const;
};

struct MaxTextTraits {
  std::string decoder_block;
  // Whether these settings are this family's. The one without it has the rest of its block.
  bool (*claims)(const ModelSettings&) = nullptr;
  void (*read)(const ModelSettings&, Architecture&) = nullptr;
  void (*write)(const Architecture&, SettingsWriter&) = nullptr;

  OuterNames outer;
  ScanLayout scan;
  bool (*scans)(const ModelSettings&) = nullptr;  // Null if it always can.
  // The version that is written for, with no evidence of any. Release 0.1.0 wrote its families for
  // the older one, and scripts may count on that.
  MaxTextVersion default_version = MaxTextVersion::k0_2_7;
  bool is_new_in_0_2_7 = false;
  bool is_m3 = false;  // MaxText builds it with its m3 back end.

  const char* norm_axis = "norm";
  bool zero_centered_norms = false;  // They are stored less one.
  // The module paths that MaxText adapts where lora.lora_module_path is not set.
  const char* lora_modules =
      R"(decoder/layers.*/(self_attention\w*/(query|key|value|out)|mlp\w*/(wi_0|wi_1|wo)))";
  RematTags remat;

  // The family's own settings: sizes that its shapes show, switches that add or remove tensors, and
  // those that change what it computes without showing.
  std::vector<ModelKey> size_keys;
  std::vector<ModelKey> switch_keys;
  std::vector<ModelKey> behaviour_keys;
  // Where a property has another setting than in property.cc.
  std::map<Property, const char*> keys;

  // Whether its presets differ in RoPE order, which config.json does not show.
  bool has_both_rope_orders = false;
  // Its presets leave out up to this many of the published model's last ids, which text never has.
  int64_t unused_last_tokens = 0;
  // Whether use_multimodal=true is right for it, though it has no vision tower.
  bool has_other_modalities = false;
  // Whether a weight_dtype of FP8 gives its kernels tensors of scales.
  bool has_fp8_scales = false;
};

// A part of a tensor's name in some files, and what transformers' modules have in its place. "^"
// stands for the start of the name.
struct Renaming {
  const char* stored;
  const char* in_modules;
};

struct HfTraits {
  std::string model_type;  // It is empty for a family that has only a blueprint.
  std::string causal_lm_class;
  std::string other_model_type;  // The same model under another name.
  // Of the model around a text_config.
  std::string multimodal_model_type;
  std::string multimodal_class;

  // What transformers takes for the members that a config leaves out.
  std::map<std::string, std::variant<bool, int, double>> defaults;
  double default_rope_theta = 1e4;
  int64_t default_num_experts = 0;

  // As for MaxText, among the families of one model_type.
  bool (*claims)(const HfConfig&) = nullptr;
  void (*read)(const HfConfig&, Architecture&) = nullptr;
  void (*write)(const Architecture&, Json&) = nullptr;
  // Whether rope_parameters has an entry for each layer type, which `read` and `write` then handle.
  bool has_rope_by_layer_type = false;
  std::map<Property, const char*> keys;

  bool zero_centered_norms = false;
  // Whether its files keep multi-token prediction as further layers, as DeepSeek's do.
  bool has_mtp_layers = false;
  // transformers has only the multimodal class for a published model, with its names for modules.
  bool is_loaded_with_tower = false;
  bool rope_pairs = false;  // Its grouped attention rotates neighbours, and not two halves.
  // Weights are described by the names of transformers' modules. These lead there, in order, from
  // the published weights, which an export follows, and from what `save_pretrained` writes.
  std::vector<Renaming> published_names;
  std::vector<Renaming> saved_names;
  // How an export stores what files can store in several ways.
  Variant published;
  // In these schemes transformers takes a matrix for each expert, where `published` stacks them.
  std::vector<Fp8Scheme> splits_experts_in;
};

// vLLM's own model, as MaxText's converters write it.
struct VllmTraits {
  const char* prefix = "vllm_model.";
  // Where it names a tensor otherwise than Hugging Face: a part of the name, and what replaces it.
  std::vector<std::pair<std::string, std::string>> renames;
  bool fuses_mlp_without_experts = true;
  bool repeats_tied_head = false;
  bool takes_vision_tower = false;
  bool quantizes_router = false;  // It passes its quantisation config to the router.
  const char* why_no_layout = nullptr;
};

// How the embedding is multiplied by the root of the hidden size, which MaxText keeps inside it.
enum class EmbeddingScale : uint8_t { kNone, kExact, kRoundedToBfloat16 };

struct Family {
  std::string title;
  MaxTextTraits maxtext;
  HfTraits hf;
  VllmTraits vllm;

  // Names are relative to the layer, and each is given the layer's number.
  void (*describe_layer)(const Module&, const LayerSpec&, int64_t) = nullptr;
  // What lies outside the layers, beside the embedding, the final norm and the head.
  void (*describe_extras)(const Module&) = nullptr;
  EmbeddingScale embedding_scale = EmbeddingScale::kNone;
  Fold norm_fold;  // Of the final norm.
  const VisionTower* vision = nullptr;

  // Where MaxText and transformers are known to disagree on a property, what a user should know.
  std::map<Property, const char*> disagreements;
  // What the MaxText version that this model is laid out for computes otherwise, if anything.
  std::string (*version_disagreement)(const Model&) = nullptr;
  // How a preset differs from the model that was published under its name, if it does.
  std::string (*preset_disagreement)(const Model&) = nullptr;

  // False for a family that has only a blueprint: it is not converted, traced or run.
  bool converts() const { return !hf.model_type.empty(); }
  bool scales_embedding() const { return embedding_scale != EmbeddingScale::kNone; }
  bool has_zero_centered_norms(Side side) const {
    return side == Side::kHf ? hf.zero_centered_norms : maxtext.zero_centered_norms;
  }
  // Empty if none is known.
  std::string disagreement(Property property) const;
  // The setting or the member of config.json that decides a property.
  std::string key_of(Property property, Side side) const;
};

// In the order of their files' names.
const std::vector<Family>& families();

const Family& family_of(const Settings& settings);
// Null where `family_of` refuses.
const Family* find_family(const Settings& settings);

// Of the family of this model. Empty if there is none.
std::string version_disagreement(const Model& model);

}  // namespace tensorferry
