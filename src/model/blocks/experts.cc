#include "model/blocks/experts.h"

#include "base/json.h"
#include "model/blocks/blocks.h"
#include "model/family.h"

namespace tensorferry {
namespace {

const char* size_setting(ExpertSize size) {
  return size == ExpertSize::kOwn ? "base_moe_mlp_dim" : "base_mlp_dim";
}

Dim input_dim(const Model& model, const ExpertNames& names, const char* logical) {
  if (names.input_setting.empty()) return embed_dim(model.architecture, logical);
  return {logical, model.settings.positive(names.input_setting), names.input_setting};
}

void add_router(WeightList& weights, const ExpertNames& names) {
  const Architecture& a = weights.architecture();
  const Dim choices{"", a.experts->count, "num_experts"};
  const std::string hf = fmt::format("{}.{}.", names.hf, names.hf_router);
  // DeepSeek's block keeps the router whole across the expert axis.
  weights.kernel({"router", names.maxtext + ".gate.kernel", hf + "weight"},
                 {input_dim(weights.model(), names, a.latent ? "embed_moe" : "embed")}, {choices});
  const RouterBias bias = a.experts->routing.bias;
  if (bias == RouterBias::kNone) return;
  Weight& added =
      weights.vector({"router_bias", names.maxtext + ".gate.bias",
                      hf + (bias == RouterBias::kLogits ? "bias" : "e_score_correction_bias")},
                     {choices});
  if (bias == RouterBias::kChoice && weights.model().variant.router_bias_is_state)
    make_state(added);
}

}  // namespace

void add_routed_experts(WeightList& weights, const ExpertNames& names) {
  add_router(weights, names);
  const Model& model = weights.model();
  const Experts& experts = *model.architecture.experts;
  const Dim each = weights.experts_dim();
  const Dim embed = input_dim(model, names, "embed_moe");
  const Dim inner{"mlp_moe", experts.mlp, size_setting(names.size)};
  const bool hf_fuses = names.hf_interleaves || model.variant.fused_hf_experts;
  const auto hf_name = [&](size_t kernel) {
    if (hf_fuses) return names.hf + (kernel < 2 ? ".experts.gate_up_proj" : ".experts.down_proj");
    return fmt::format("{}.experts.{{}}.{}.weight", names.hf, names.hf_kernels[kernel]);
  };
  const auto hf_bias = [&](size_t kernel) {
    return names.hf_interleaves ? hf_name(kernel) + "_bias" : "";
  };
  const auto add_kernel = [&](const WeightList::Names& named, const Dim& in,
                              const Dim& out) -> WeightLocation& {
    WeightLocation& hf = weights.kernel(named, {each, in}, {out}).hf;
    if (names.hf_interleaves) {
      std::swap(hf.shape[1], hf.shape[2]);
      std::swap(hf.placement.axes[1], hf.placement.axes[2]);
    }
    return hf;
  };

  // Padding widens the inputs' kernels, and not the output's.
  const int64_t padded = model.settings.integer("padded_base_moe_mlp_dim");
  const int64_t width = std::max(padded, experts.mlp);
  const bool fused = model.form.fused_experts;
  const Dim wide{inner.logical, experts.mlp, fused || padded > 0 ? "" : inner.setting};
  for (const int index : {0, 1}) {
    const std::string role = index == 0 ? "expert_gate" : "expert_up";
    const std::string name = fmt::format("{}.wi_{}", names.maxtext, index);
    WeightLocation& hf =
        add_kernel({role, fused ? names.maxtext + ".wi" : name, hf_name(index)}, embed,
                   fused ? wide.within(2 * width, index * width) : wide.within(width));
    if (names.hf_interleaves) {
      hf.interleaved(2, 2, index);
    } else if (hf_fuses) {
      hf.within(1, 2 * experts.mlp, index * experts.mlp);
    }
    if (!experts.biases) continue;
    weights.vector({role + "_bias", name + "_bias", hf_bias(index)}, {each, inner})
        .hf.interleaved(1, 2, index);
  }
  add_kernel({"expert_down", names.maxtext + ".wo", hf_name(2)}, inner, embed);
  if (!experts.biases) return;
  weights.vector({"expert_down_bias", names.maxtext + ".wo_bias", hf_bias(2)},
                 {each, input_dim(model, names, "")});
}

const Strings& expert_count_spellings() {
  static const Strings keys = {"num_experts", "num_local_experts", "n_routed_experts"};
  return keys;
}

std::string hf_expert_count_key(const HfConfig& config) {
  std::string found;
  for (const std::string& key : expert_count_spellings()) {
    if (!config.has(key)) continue;
    if (found.empty()) found = key;
    if (config.positive(key) == config.positive(found)) continue;
    fail("{}: {} is {} but {} is {}, and both are the number of experts. Make them equal.",
         config.origin(), found, config.positive(found), key, config.positive(key));
  }
  return found.empty() ? expert_count_spellings()[0] : found;
}

void read_hf_experts(const HfConfig& config, ExpertSize size, Architecture& a) {
  const auto first_sparse =
      static_cast<int64_t>(a.latent ? config.number("first_k_dense_replace", 0) : 0);
  a.experts = {.count = config.positive(hf_expert_count_key(config),
                                        config.positive("default expert count")),
               .per_token = config.positive("num_experts_per_tok"),
               .mlp = size == ExpertSize::kOwn ? config.positive("moe_intermediate_size") : a.mlp,
               .dense_layers = std::clamp<int64_t>(first_sparse, 0, a.layers)};
  if (a.experts->dense_layers == 0) a.mlp = a.experts->mlp;
  for (const char* key : {"decoder_sparse_step", "moe_layer_freq"}) {
    if (config.number(key, 1) != 1)
      a.unsupported.push_back(fmt::format("{}: {}", key, config.number(key)));
  }
  if (!member(config.json(), "mlp_only_layers").empty())
    a.unsupported.emplace_back("mlp_only_layers");
}

void write_hf_experts(const Architecture& a, ExpertSize size, const Strings& count_keys,
                      Json& config) {
  for (const std::string& key : expert_count_spellings()) {
    if (config.contains(key) || is_one_of(key, count_keys)) config[key] = a.experts->count;
  }
  config["num_experts_per_tok"] = a.experts->per_token;
  config[size == ExpertSize::kOwn ? "moe_intermediate_size" : "intermediate_size"] = a.experts->mlp;
}

void read_maxtext_experts(const Settings& settings, ExpertSize size, Architecture& a) {
  const char* key = size_setting(size);
  a.experts = {.count = settings.positive("num_experts"),
               .per_token = settings.positive("num_experts_per_tok"),
               .mlp = settings.positive(key) * scale_of(settings, key),
               .dense_layers =
                   a.latent ? std::max<int64_t>(0, settings.integer("first_num_dense_layers")) : 0,
               .biases = settings.flag("mlp_bias")};
  if (a.experts->dense_layers == 0) a.mlp = a.experts->mlp;
  const bool is_scored = !settings.text("routed_score_func").empty();
  if (settings.flag("routed_bias")) a.experts->routing.bias = RouterBias::kLogits;
  // Outside DeepSeek's block a softmax follows whatever the scores are.
  if (is_scored && !a.latent)
    a.unsupported.push_back("routed_score_func=" + settings.text("routed_score_func"));
  if (settings.flag("use_random_routing")) a.unsupported.emplace_back("use_random_routing=true");
}

void write_maxtext_experts(const Architecture& a, Overrides& out) {
  out["num_experts"] = format_setting(a.experts->count);
  out["num_experts_per_tok"] = format_setting(a.experts->per_token);
  out["base_moe_mlp_dim"] = format_setting(a.experts->mlp);
}

}  // namespace tensorferry
