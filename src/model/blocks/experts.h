#pragma once

#include "config/hf_config.h"
#include "model/module.h"

namespace tensorferry {

// A mixture of experts: its weights, and the sizes that every such family has, on both sides.

// MaxText's Mixtral and GPT-OSS size their experts as other families do the MLP.
enum class ExpertSize : uint8_t { kOwn, kOfMlp };

struct ExpertOptions {
  ExpertSize size = ExpertSize::kOwn;
  std::string hf_router = "gate";
  Strings hf_kernels = {"gate_proj", "up_proj", "down_proj"};
  // GPT-OSS's way: always fused, with inputs first, and with gate and up interleaved.
  bool hf_interleaves = false;
  const char* router_axis = "embed";
  bool bias_is_state = false;        // In every version of MaxText.
  std::optional<Dim> inputs;         // The size that they work in, if it is not the hidden size.
  std::optional<Dim> router_inputs;  // If they are not the experts' own.
};

// The router and the routed experts, in the module that holds both.
void add_routed_experts(const Module& moe, const Experts& experts,
                        const ExpertOptions& options = {});

// Both note what the architecture cannot say in its `unsupported`.
Experts read_hf_experts(const HfConfig& config, ExpertSize size, Architecture& architecture,
                        const char* per_token_key = "num_experts_per_tok");
Experts read_maxtext_experts(const ModelSettings& settings, ExpertSize size,
                             Architecture& architecture);
// Gives every layer from `first` on these experts in place of its MLP.
void replace_mlps(Architecture& architecture, const Experts& experts, int64_t first = 0);

// `count_keys` spell the number of experts.
void write_hf_experts(const Experts& experts, ExpertSize size, const Strings& count_keys,
                      Json& config, const char* per_token_key = "num_experts_per_tok");
void write_maxtext_experts(const Architecture& architecture, SettingsWriter& out);

// The members of config.json that can give the number of experts, and the one that does.
const Strings& expert_count_spellings();
std::string hf_expert_count_key(const HfConfig& config);

}  // namespace tensorferry
