#include "base/json.h"
#include "model/blocks/deepseek_layer.h"
#include "model/families/all.h"

namespace tensorferry {
namespace {

void read_hf_deepseek2(const HfConfig& config, Architecture& a) {
  Routing routing{.scoring = "softmax", .group_score_top_k = 1, .norm_topk_prob = false};
  if (config.text("topk_method") == "group_limited_greedy") read_hf_expert_groups(config, routing);
  read_hf_deepseek(config, routing, /*rope_interleave=*/true, a);
  // DeepSeek's own code honours this, and transformers does not.
  if (config.flag("norm_topk_prob")) a.unsupported.emplace_back("norm_topk_prob: true");
}

void write_hf_deepseek2(const Architecture& a, Json& config) {
  write_hf_deepseek(a, config);
  const bool has_groups = a.experts() != nullptr && a.experts()->routing.groups > 1;
  config["topk_method"] = has_groups ? "group_limited_greedy" : "greedy";
}

}  // namespace

// It scores its experts with a softmax.
Family deepseek2_family() {
  Family family = deepseek_base();
  family.title = "DeepSeek-V2";
  family.maxtext.claims = [](const ModelSettings& settings) {
    return settings.text("routed_score_func"_key) == "softmax" && !settings.flag("use_indexer"_key);
  };
  family.maxtext.lora_modules = R"(decoder/dense_layers(_\d+)?/)"
                                "(self_attention/(query|out|wkv_a|wkv_b)|mlp/(wi_0|wi_1|wo))";
  HfTraits& hf = family.hf;
  hf.model_type = "deepseek_v2";
  hf.causal_lm_class = "DeepseekV2ForCausalLM";
  hf.defaults.insert({{"vocab_size", 102400},
                      {"hidden_size", 4096},
                      {"intermediate_size", 11008},
                      {"num_hidden_layers", 32},
                      {"num_attention_heads", 32},
                      {"moe_intermediate_size", 1407},
                      {"n_shared_experts", 2},
                      {"routed_scaling_factor", 1},
                      {"max_position_embeddings", 2048}});
  hf.default_num_experts = 64;
  hf.read = read_hf_deepseek2;
  hf.write = write_hf_deepseek2;
  family.disagreements[Property::kExpertGroups] =
      "MaxText cannot route through groups as DeepSeek-V2 does, so some tokens reach other "
      "experts.";
  return family;
}

}  // namespace tensorferry
