#include "model/blocks/linear_attention.h"

#include <algorithm>

#include "base/json.h"
#include "model/blocks/blocks.h"

namespace tensorferry {
namespace {

struct Size {
  const char* maxtext;
  const char* hf;
  int64_t LinearAttention::*member;
};

constexpr Size kSizes[] = {
    {"gdn_num_key_heads", "linear_num_key_heads", &LinearAttention::key_heads},
    {"gdn_num_value_heads", "linear_num_value_heads", &LinearAttention::value_heads},
    {"gdn_key_head_dim", "linear_key_head_dim", &LinearAttention::key_dim},
    {"gdn_value_head_dim", "linear_value_head_dim", &LinearAttention::value_dim},
    {"gdn_conv_kernel_dim", "linear_conv_kernel_dim", &LinearAttention::taps}};

struct Part {
  const char* role;
  const char* hf;
  int64_t size;
};

// One of MaxText's two input projections.
void add_input(WeightList& weights, const std::string& module, const std::string& name,
               const std::vector<Part>& parts, bool hf_splits) {
  const Architecture& a = weights.architecture();
  const std::string maxtext = fmt::format("{}.in_proj_{}.kernel", module, name);
  const auto hf_name = [](const std::string& part) {
    return fmt::format("linear_attn.in_proj_{}.weight", part);
  };
  int64_t whole = 0;
  std::map<std::string, int64_t> hf_wholes;
  for (const Part& part : parts) {
    whole += part.size;
    hf_wholes[part.hf] += part.size;
  }
  if (!hf_splits) {
    weights.kernel({"linear_" + name, maxtext, hf_name(name)}, {embed_dim(a)},
                   {{"gdn_head", whole}});
    return;
  }
  const int64_t groups = a.linear->key_heads;
  int64_t start = 0;
  std::map<std::string, int64_t> hf_starts;
  for (const Part& part : parts) {
    const Dim outputs = Dim{"gdn_head", part.size}.in_groups(groups, whole, start / groups);
    weights.kernel({part.role, maxtext, hf_name(part.hf)}, {embed_dim(a)}, {outputs})
        .hf.within(0, hf_wholes[part.hf], hf_starts[part.hf]);
    start += part.size;
    hf_starts[part.hf] += part.size;
  }
}

Strings layer_types(const Architecture& a) {
  Strings types;
  for (int64_t layer = 0; layer < a.layers; ++layer)
    types.emplace_back(a.is_linear(layer) ? "linear_attention" : "full_attention");
  return types;
}

}  // namespace

void add_linear_attention(WeightList& weights, const std::string& module, bool hf_splits) {
  const Architecture& a = weights.architecture();
  const LinearAttention& linear = *a.linear;
  const auto named = [&](const char* role, const char* maxtext, const char* hf) {
    return WeightList::Names{role, fmt::format("{}.{}", module, maxtext),
                             fmt::format("linear_attn.{}", hf)};
  };
  add_input(weights, module, "qkvz",
            {{"linear_query", "qkv", linear.keys()},
             {"linear_key", "qkv", linear.keys()},
             {"linear_value", "qkv", linear.values()},
             {"linear_z", "z", linear.values()}},
            hf_splits);
  add_input(weights, module, "ba",
            {{"linear_b", "b", linear.value_heads}, {"linear_a", "a", linear.value_heads}},
            hf_splits);
  weights.add(named("linear_convolution", "conv1d.kernel", "conv1d.weight"),
              {{"", linear.taps, "gdn_conv_kernel_dim"},
               {"", 1},
               {"", 2 * linear.keys() + linear.values()}},
              {{2}, {1}, {0}});
  const Dim heads{"", linear.value_heads, "gdn_num_value_heads"};
  weights.vector(named("linear_decay", "A_log", "A_log"), {heads});
  weights.vector(named("linear_step_bias", "dt_bias", "dt_bias"), {heads});
  weights.vector(named("linear_norm", "norm.rms_norm.scale", "norm.weight"),
                 {{"", linear.value_dim, "gdn_value_head_dim"}});
  weights.kernel(named("linear_out", "out_proj.kernel", "out_proj.weight"),
                 {{"gdn_head", linear.values()}}, {embed_dim(a)});
}

void read_hf_linear(const HfConfig& config, Architecture& a) {
  a.linear.emplace();
  for (const Size& size : kSizes) *a.linear.*size.member = config.positive(size.hf);
  a.cycle = config.positive("full_attention_interval", 4);
  const Strings types = config.list("layer_types");
  if (types.empty() || types == layer_types(a)) return;
  a.cycle = std::find(types.begin(), types.end(), "full_attention") - types.begin() + 1;
  if (types != layer_types(a))
    a.unsupported.emplace_back("layer_types that are not a cycle of linear layers and a full one");
}

void write_hf_linear(const Architecture& a, Json& config) {
  for (const Size& size : kSizes) config[size.hf] = *a.linear.*size.member;
  config["layer_types"] = layer_types(a);
  if (config.contains("full_attention_interval")) config["full_attention_interval"] = a.cycle;
}

void read_maxtext_linear(const Settings& settings, Architecture& a) {
  a.linear.emplace();
  for (const Size& size : kSizes) *a.linear.*size.member = settings.positive(size.maxtext);
  a.cycle = settings.positive("inhomogeneous_layer_cycle_interval");
  if (!settings.flag("use_qk_norm_in_gdn")) a.unsupported.emplace_back("use_qk_norm_in_gdn=false");
}

void write_maxtext_linear(const Architecture& a, Overrides& out) {
  for (const Size& size : kSizes) out[size.maxtext] = format_setting(*a.linear.*size.member);
  out["inhomogeneous_layer_cycle_interval"] = format_setting(a.cycle);
}

}  // namespace tensorferry
