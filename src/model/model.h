#pragma once

#include "config/settings/model_key.h"
#include "model/architecture.h"

namespace tensorferry {

// How MaxText stores a model, as far as that does not change what it computes.
struct MaxTextForm {
  bool scanned = true;
  size_t scan_axis = 1;
  bool fused_qkv = false;
  bool fused_mlp = false;
  bool fused_experts = false;
  bool flat_experts = false;  // A kernel has the rows of all experts on one axis.
  bool gated_mlp = true;
  bool rope_pairs = false;     // Neighbours rotate together, not the two halves of a head.
  bool scales_logits = false;  // Tied logits are divided by the root of the hidden size.
  int64_t vocab_rows = 0;      // The vocabulary and its padding.
};

// What a checkpoint's writer chose, and no setting says. Its tensors show it.
struct Variant {
  // transformers 5 can save all of a layer's experts as two tensors.
  bool fused_hf_experts = false;
  bool hf_experts_inputs_first = false;  // Those two are stored as they are multiplied.
  bool legacy_moe_module = true;         // Mixtral's block_sparse_moe, in place of mlp.
  // Whether each MTP layer has a final norm of its own, or uses the decoder's.
  bool mtp_final_norms = false;
  // MaxText 0.2.7 keeps DeepSeek's router bias beside the parameters, with its layers on axis 0,
  // and scans a cycle's linear attention layers as a stack within the stack of cycles.
  bool router_bias_is_state = false;
  bool nests_cycles = false;
  bool omits_lora_base = false;  // A LoRA run saves only its factors.
  bool is_tunix = false;         // Tunix's own names and axes stand in place of transformers'.
};

// How pipeline parallelism stacks the last layers of the decoder.
struct Pipeline {
  int64_t stages = 1;
  int64_t repeats = 1;
  int64_t per_stage = 1;
  bool scans_stage = false;

  int64_t layers() const { return stages * repeats * per_stage; }
};

// Enough to name every weight on both sides.
struct Model {
  Settings settings;
  Architecture architecture;
  MaxTextForm form;
  std::optional<Pipeline> pipeline;
  Variant variant;

  std::string name() const { return settings.text("model_name"); }
};

// The model that MaxText builds from these settings.
Model model_from_settings(const Settings& settings);

// The settings that make MaxText compute `architecture`, as nearly as it can.
Overrides settings_for(const Architecture& architecture, const Settings& base);

// The settings that say how weights are arranged, and nothing about the model.
const Strings& layout_keys();

// The settings that say how a pipeline stacks its layers.
const Strings& pipeline_keys();
bool has_pipeline_stages(const Settings& settings);
// How many of MaxText's layers a pipeline can take. DeepSeek's dense layers stay before it.
int64_t blocks_for_pipeline(const Architecture& architecture);

// What `global_parameter_scale` multiplies this size setting by.
int64_t scale_of(const ModelSettings& settings, const std::string& key);
// The setting times that.
int64_t scaled_size(const ModelSettings& settings, ModelKey key);

}  // namespace tensorferry
