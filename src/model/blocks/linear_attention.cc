#include "model/blocks/linear_attention.h"

#include <algorithm>

#include "base/json.h"
#include "model/hf_rope.h"

namespace tensorferry {
namespace {

struct LinearSize {
  ModelKey maxtext;
  const char* hf;
  int64_t LinearAttention::*member;
};

std::vector<LinearSize> linear_sizes() {
  return {{"gdn_num_key_heads"_key, "linear_num_key_heads", &LinearAttention::key_heads},
          {"gdn_num_value_heads"_key, "linear_num_value_heads", &LinearAttention::value_heads},
          {"gdn_key_head_dim"_key, "linear_key_head_dim", &LinearAttention::key_dim},
          {"gdn_value_head_dim"_key, "linear_value_head_dim", &LinearAttention::value_dim},
          {"gdn_conv_kernel_dim"_key, "linear_conv_kernel_dim", &LinearAttention::conv_kernel_dim}};
}

struct InputPart {
  Role::Kind role;
  const char* hf;
  int64_t size;
};

// One of MaxText's two input projections, whole or by its parts.
void add_input(const Module& module, const Names& whole_names, const std::vector<InputPart>& parts,
               int64_t groups, bool hf_splits) {
  int64_t whole = 0;
  std::map<std::string, int64_t> hf_wholes;
  for (const InputPart& part : parts) {
    whole += part.size;
    hf_wholes[part.hf] += part.size;
  }
  if (!hf_splits) {
    module.dense(whole_names, {module.embed()}, {{"gdn_head", whole}});
    return;
  }
  int64_t start = 0;
  std::map<std::string, int64_t> hf_starts;
  for (const InputPart& part : parts) {
    const Dim outputs = Dim{"gdn_head", part.size}.in_groups(groups, whole, start / groups);
    module.dense({part.role, whole_names.maxtext, part.hf}, {module.embed()}, {outputs})
        .hf.within(0, hf_wholes[part.hf], hf_starts[part.hf]);
    start += part.size;
    hf_starts[part.hf] += part.size;
  }
}

bool is_linear_place(const Architecture& a, int64_t layer) { return (layer + 1) % a.cycle != 0; }

void use_linear(const LinearAttention& linear, Architecture& a) {
  for (int64_t layer = 0; layer < a.depth(); ++layer) {
    if (is_linear_place(a, layer)) a.layers[layer].attention = linear;
  }
}

Strings hybrid_layer_types(const Architecture& a) {
  Strings types;
  for (int64_t layer = 0; layer < a.depth(); ++layer)
    types.emplace_back(is_linear_place(a, layer) ? "linear_attention" : kFullLayers);
  return types;
}

}  // namespace

void add_linear_attention(const Module& module, const LinearAttention& linear, bool hf_splits) {
  add_input(module, {Role::kLinearQkvz, "in_proj_qkvz", "in_proj_qkvz"},
            {{Role::kLinearQuery, "in_proj_qkv", linear.keys()},
             {Role::kLinearKey, "in_proj_qkv", linear.keys()},
             {Role::kLinearValue, "in_proj_qkv", linear.values()},
             {Role::kLinearZ, "in_proj_z", linear.values()}},
            linear.key_heads, hf_splits);
  add_input(module, {Role::kLinearBa, "in_proj_ba", "in_proj_ba"},
            {{Role::kLinearB, "in_proj_b", linear.value_heads},
             {Role::kLinearA, "in_proj_a", linear.value_heads}},
            linear.key_heads, hf_splits);
  module.array({Role::kLinearConvolution, "conv1d.kernel", "conv1d.weight"},
               {{"", linear.conv_kernel_dim, "gdn_conv_kernel_dim"},
                {"", 1},
                {"", 2 * linear.keys() + linear.values()}},
               {{2}, {1}, {0}});
  const Dim heads{"", linear.value_heads, "gdn_num_value_heads"};
  module.vector({Role::kLinearDecay, "A_log", "A_log"}, {heads});
  module.vector({Role::kLinearStepBias, "dt_bias", "dt_bias"}, {heads});
  module.norm({Role::kLinearNorm, "norm.rms_norm", "norm"},
              Dim{"", linear.value_dim, "gdn_value_head_dim"});
  module.dense({Role::kLinearOut, "out_proj", "out_proj"}, {{"gdn_head", linear.values()}},
               {module.embed()});
}

std::vector<ModelKey> linear_size_keys() {
  std::vector<ModelKey> keys;
  for (const LinearSize& size : linear_sizes()) keys.push_back(size.maxtext);
  return keys;
}

void read_hf_linear(const HfConfig& config, Architecture& a) {
  LinearAttention linear;
  for (const LinearSize& size : linear_sizes()) linear.*size.member = config.positive(size.hf);
  a.cycle = config.positive("full_attention_interval", 4);
  const Strings types = config.list("layer_types");
  if (!types.empty() && types != hybrid_layer_types(a))
    a.cycle = std::find(types.begin(), types.end(), kFullLayers) - types.begin() + 1;
  if (!types.empty() && types != hybrid_layer_types(a))
    a.unsupported.emplace_back("layer_types that are not a cycle of linear layers and a full one");
  use_linear(linear, a);
}

void write_hf_linear(const Architecture& a, Json& config) {
  for (const LinearSize& size : linear_sizes()) {
    if (const LinearAttention* linear = a.linear()) config[size.hf] = linear->*size.member;
  }
  config["layer_types"] = hybrid_layer_types(a);
  if (config.contains("full_attention_interval")) config["full_attention_interval"] = a.cycle;
}

void read_maxtext_linear(const ModelSettings& settings, Architecture& a) {
  LinearAttention linear;
  for (const LinearSize& size : linear_sizes())
    linear.*size.member = settings.positive(size.maxtext);
  a.cycle = settings.positive("inhomogeneous_layer_cycle_interval"_key);
  if (!settings.flag("use_qk_norm_in_gdn"_key))
    a.unsupported.emplace_back("use_qk_norm_in_gdn=false");
  use_linear(linear, a);
}

void write_maxtext_linear(const Architecture& a, SettingsWriter& out) {
  for (const LinearSize& size : linear_sizes()) {
    if (const LinearAttention* linear = a.linear()) out.set(size.maxtext, linear->*size.member);
  }
  out.set("inhomogeneous_layer_cycle_interval"_key, a.cycle);
}

}  // namespace tensorferry
