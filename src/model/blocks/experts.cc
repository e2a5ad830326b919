#include "model/blocks/experts.h"

#include "base/error.h"
#include "base/json.h"
#include "model/family.h"

namespace tensorferry {
namespace {

ModelKey expert_size_key(ExpertSize size) {
  return size == ExpertSize::kOwn ? "base_moe_mlp_dim"_key : "base_mlp_dim"_key;
}

Dim expert_inputs(const Module& moe, const ExpertOptions& options, const char* logical) {
  Dim inputs = options.inputs.value_or(moe.embed());
  inputs.logical = logical;
  return inputs;
}

void add_router(const Module& moe, const Experts& experts, const ExpertOptions& options) {
  const Module router = moe.under("gate", options.hf_router);
  const Dim choices{"", experts.count, "num_experts"};
  router.kernel({Role::kRouter, "kernel", "weight"},
                {options.router_inputs.value_or(expert_inputs(moe, options, options.router_axis))},
                {choices});
  if (experts.routing.by_hash) {
    make_state(moe.table({Role::kHashTable, "tid2eid", options.hf_router + ".tid2eid"},
                         {"", moe.model().form.vocab_rows},
                         {"", experts.per_token, "num_experts_per_tok"}));
    return;
  }
  const RouterBias bias = experts.routing.bias;
  if (bias == RouterBias::kNone) return;
  const char* hf = bias == RouterBias::kLogits ? "bias" : "e_score_correction_bias";
  Weight& added = router.vector({Role(Role::kRouter).bias(), "bias", hf}, {choices});
  if (options.bias_is_state ||
      (bias == RouterBias::kChoice && moe.model().variant.router_bias_is_state))
    make_state(added);
}

// MaxText shards the flat axis as both `exp` and `embed_moe`, of which a Dim can name one.
Weight& add_flat_kernel(const Module& moe, const Names& names, int64_t experts, const Dim& inputs,
                        Dim outputs) {
  if (const Family& family = *moe.architecture().family; family.maxtext.decoder_block == "gemma4")
    fail("MaxText refuses moe_flat_fsdp_weights=true for {}. Leave it out.", family.title);
  Dim rows = Dim{"embed_moe", inputs.size}.within(experts * inputs.size);
  rows.experts = experts;
  if (outputs.logical == rows.logical) outputs.logical = "";
  return moe.kernel(names, {rows}, {outputs});
}

}  // namespace

void add_routed_experts(const Module& moe, const Experts& experts, const ExpertOptions& options) {
  add_router(moe, experts, options);
  Dim each = Dim::slot(kExpertAxis, 0, experts.count);
  each.setting = "num_experts";
  const Dim embed = expert_inputs(moe, options, "embed_moe");
  const Dim inner{"mlp_moe", experts.mlp, expert_size_key(options.size).name()};
  const bool hf_fuses = options.hf_interleaves || moe.model().variant.fused_hf_experts;
  const bool hf_inputs_first =
      options.hf_interleaves || moe.model().variant.hf_experts_inputs_first;
  const auto hf_name = [&](size_t kernel) -> std::string {
    if (hf_fuses) return kernel < 2 ? "experts.gate_up_proj" : "experts.down_proj";
    return fmt::format("experts.{{}}.{}.weight", options.hf_kernels[kernel]);
  };
  const auto hf_bias = [&](size_t kernel) {
    return options.hf_interleaves ? hf_name(kernel) + "_bias" : "";
  };
  const auto add_kernel = [&](const Names& names, const Dim& in,
                              const Dim& out) -> WeightLocation& {
    WeightLocation& hf = moe.model().form.flat_experts
                             ? add_flat_kernel(moe, names, experts.count, in, out).hf
                             : moe.kernel(names, {each, in}, {out}).hf;
    if (hf_inputs_first) {
      std::swap(hf.shape[1], hf.shape[2]);
      std::swap(hf.placement.axes[1], hf.placement.axes[2]);
    }
    return hf;
  };
  // Padding widens the inputs' kernels, and not the output's.
  const int64_t padded = moe.settings().integer("padded_base_moe_mlp_dim"_key);
  const int64_t width = std::max(padded, experts.mlp);
  const bool fused = moe.model().form.fused_experts;
  const Dim wide{inner.logical, experts.mlp, fused || padded > 0 ? "" : inner.setting};
  for (const int index : {0, 1}) {
    const Role role = index == 0 ? Role::kExpertGate : Role::kExpertUp;
    const std::string name = fmt::format("wi_{}", index);
    WeightLocation& hf =
        add_kernel({role, fused ? "wi" : name, hf_name(index)}, embed,
                   fused ? wide.within(2 * width, index * width) : wide.within(width));
    if (options.hf_interleaves) {
      hf.interleaved(2, 2, index);
    } else if (hf_fuses) {
      hf.within(hf_inputs_first ? 2 : 1, 2 * experts.mlp, index * experts.mlp);
    }
    if (!experts.biases) continue;
    moe.vector({role.bias(), name + "_bias", hf_bias(index)}, {each, inner})
        .hf.interleaved(1, 2, index);
  }
  add_kernel({Role::kExpertDown, "wo", hf_name(2)}, inner, embed);
  if (!experts.biases) return;
  moe.vector({Role(Role::kExpertDown).bias(), "wo_bias", hf_bias(2)},
             {each, expert_inputs(moe, options, "")});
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

Experts read_hf_experts(const HfConfig& config, ExpertSize size, Architecture& a,
                        const char* per_token_key) {
  for (const char* key : {"decoder_sparse_step", "moe_layer_freq"}) {
    if (config.number(key, 1) != 1)
      a.unsupported.push_back(fmt::format("{}: {}", key, config.number(key)));
  }
  if (!member(config.json(), "mlp_only_layers").empty())
    a.unsupported.emplace_back("mlp_only_layers");
  const std::string key = hf_expert_count_key(config);
  const int64_t usual = a.family->hf.default_num_experts;
  return {.count = usual > 0 ? config.positive(key, usual) : config.positive(key),
          .per_token = config.positive(per_token_key),
          .mlp = config.positive(size == ExpertSize::kOwn ? "moe_intermediate_size"
                                                          : "intermediate_size")};
}

Experts read_maxtext_experts(const ModelSettings& settings, ExpertSize size, Architecture& a) {
  Experts experts{.count = settings.positive("num_experts"_key),
                  .per_token = settings.positive("num_experts_per_tok"_key),
                  .mlp = scaled_size(settings, expert_size_key(size)),
                  .biases = settings.flag("mlp_bias"_key)};
  if (settings.flag("routed_bias"_key)) experts.routing.bias = RouterBias::kLogits;
  // Outside DeepSeek's block a softmax follows whatever the scores are.
  if (!settings.text("routed_score_func"_key).empty() && a.latent() == nullptr &&
      a.layers[0].compressed() == nullptr)
    a.unsupported.push_back(settings.stated("routed_score_func"_key));
  if (settings.flag("use_random_routing"_key))
    a.unsupported.emplace_back("use_random_routing=true");
  return experts;
}

void replace_mlps(Architecture& a, const Experts& experts, int64_t first) {
  for (int64_t layer = std::max<int64_t>(first, 0); layer < a.depth(); ++layer) {
    a.layers[layer].mlp = 0;
    a.layers[layer].experts = experts;
  }
}

void write_hf_experts(const Experts& experts, ExpertSize size, const Strings& count_keys,
                      Json& config, const char* per_token_key) {
  for (const std::string& key : expert_count_spellings()) {
    if (config.contains(key) || is_one_of(key, count_keys)) config[key] = experts.count;
  }
  config[per_token_key] = experts.per_token;
  config[size == ExpertSize::kOwn ? "moe_intermediate_size" : "intermediate_size"] = experts.mlp;
}

void write_maxtext_experts(const Architecture& a, SettingsWriter& out) {
  const Experts& experts = *a.experts();
  out.set("num_experts"_key, experts.count);
  out.set("num_experts_per_tok"_key, experts.per_token);
  out.set("base_moe_mlp_dim"_key, experts.mlp);
}

}  // namespace tensorferry
