#pragma once

#include "config/hf_config.h"
#include "model/weights.h"

// A mixture of experts: its weights, and the sizes that every such family has, on both sides.
namespace tensorferry {

// MaxText's Mixtral and GPT-OSS size their experts as other families do the MLP.
enum class ExpertSize : uint8_t { kOwn, kOfMlp };

struct ExpertNames {
  std::string maxtext;
  ExpertSize size = ExpertSize::kOwn;
  std::string hf = "mlp";
  std::string hf_router = "gate";
  Strings hf_kernels = {"gate_proj", "up_proj", "down_proj"};
  // GPT-OSS's way: always fused, with inputs first, and gate and up turn by turn.
  bool hf_interleaves = false;
  std::string input_setting;  // The size that they work in, if it is not the hidden size.
};

// The router and the routed experts.
void add_routed_experts(WeightList& weights, const ExpertNames& names);

// These also give the experts' size to the MLP of a model that has none.
void read_hf_experts(const HfConfig& config, ExpertSize size, Architecture& architecture);
void read_maxtext_experts(const Settings& settings, ExpertSize size, Architecture& architecture);
// `count_keys` spell the number of experts.
void write_hf_experts(const Architecture& architecture, ExpertSize size, const Strings& count_keys,
                      Json& config);
void write_maxtext_experts(const Architecture& architecture, Overrides& out);

// The members of config.json that can give the number of experts, and the one that does. Without
// any, it is the "default expert count" of the family's defaults.
const Strings& expert_count_spellings();
std::string hf_expert_count_key(const HfConfig& config);

}  // namespace tensorferry
