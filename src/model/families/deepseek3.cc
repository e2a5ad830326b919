#include "base/json.h"
#include "model/blocks/deepseek_layer.h"
#include "model/families/all.h"

namespace tensorferry {
namespace {

void read_hf_deepseek3(const HfConfig& config, Architecture& a) {
  Routing routing{.scoring = "sigmoid",
                  .bias = RouterBias::kChoice,
                  .norm_topk_prob = config.flag("norm_topk_prob")};
  read_hf_expert_groups(config, routing);
  read_hf_deepseek(config, routing, config.flag("rope_interleave", true), a);
}

void write_hf_deepseek3(const Architecture& a, Json& config) {
  write_hf_deepseek(a, config);
  config["topk_method"] = "noaux_tc";
  config["rope_interleave"] = a.latent()->rope_interleave;
  config.emplace("num_nextn_predict_layers", 0);
}

std::string kimi_version_disagreement(const Model& model) {
  const Experts* experts = model.architecture.experts();
  if (!model.name().starts_with("kimi") || model.variant.router_bias_is_state ||
      experts == nullptr || experts->routing.bias != RouterBias::kChoice) {
    return "";
  }
  return fmt::format(
      "under model_name={}, MaxText as of commit e591f30 lets the router's bias weigh the experts, "
      "and transformers does not",
      model.name());
}

}  // namespace

// DeepSeek-V3 and Kimi-K2, which score their experts with a sigmoid and a bias.
Family deepseek3_family() {
  Family family = deepseek_base();
  family.title = "DeepSeek-V3";
  HfTraits& hf = family.hf;
  hf.model_type = "deepseek_v3";
  hf.other_model_type = "kimi_k2";
  hf.multimodal_model_type = "kimi_k25";
  // transformers saves the text model of Kimi-K2.5 under the name of its tower's layers.
  hf.saved_names = {{"^model.blocks.", "^model.layers."}};
  hf.causal_lm_class = "DeepseekV3ForCausalLM";
  hf.defaults.insert({{"vocab_size", 129280},
                      {"hidden_size", 7168},
                      {"intermediate_size", 18432},
                      {"num_hidden_layers", 61},
                      {"num_attention_heads", 128},
                      {"num_experts_per_tok", 8},
                      {"moe_intermediate_size", 2048},
                      {"n_shared_experts", 1},
                      {"n_group", 8},
                      {"topk_group", 4},
                      {"first_k_dense_replace", 3},
                      {"norm_topk_prob", true},
                      {"routed_scaling_factor", 2.5},
                      {"max_position_embeddings", 4096}});
  hf.default_num_experts = 256;
  hf.read = read_hf_deepseek3;
  hf.write = write_hf_deepseek3;
  family.disagreements[Property::kExpertGroups] =
      "MaxText routes through groups only with n_routing_groups and topk_routing_group, which its "
      "presets leave out.";
  family.version_disagreement = kimi_version_disagreement;
  return family;
}

}  // namespace tensorferry
