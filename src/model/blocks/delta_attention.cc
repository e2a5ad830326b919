#include "model/blocks/delta_attention.h"

namespace tensorferry {

void add_delta_attention(const Module& module, const LinearAttention& linear,
                         const DeltaAttentionOptions& options) {
  const Dim embed = module.embed(options.embed_axis);
  const Dim heads{options.heads_axis, linear.value_heads,
                  options.is_m3 ? "" : "base_num_query_heads"};
  const Dim head{"", linear.value_dim, options.is_m3 ? "" : "head_dim"};
  const Dim channels = heads.times(head.size);
  const Dim taps{"", linear.conv_kernel_dim, options.conv_key};
  for (const auto& [role, name] :
       {std::pair(Role::kLinearQuery, "q"), std::pair(Role::kLinearKey, "k"),
        std::pair(Role::kLinearValue, "v")}) {
    const std::string part = name;
    module.dense({role, part + "_proj", part + "_proj"}, {embed}, {channels});
    if (options.is_m3) {
      module.array(part + "_conv1d.weight", {channels, {"", 1}, taps}, {{0}, {1}, {2}});
    } else {
      module.array(
          {{Role::kLinearConvolution, part}, part + "_conv1d.kernel", part + "_conv1d.weight"},
          {taps, {"", 1}, channels}, {{2}, {1}, {0}});
    }
  }
  const auto project = [&](Role::Kind role, const std::string& part, bool has_low_rank) {
    if (has_low_rank) {
      module.dense({{role, "down"}, part + "_a_proj", part + "_a_proj"}, {embed}, {head});
      module.dense({{role, "up"}, part + "_b_proj", part + "_b_proj"}, {head}, {channels});
    } else {
      module.dense({role, part + "_proj", part + "_proj"}, {embed}, {channels});
    }
  };
  project(Role::kLinearA, "f", options.has_low_rank_decay);
  project(Role::kLinearZ, "g", options.has_low_rank_gate);
  module.dense({Role::kLinearB, "b_proj", "b_proj"}, {embed}, {heads});
  // The published weights pad it with zeros.
  module.vector({Role::kLinearDecay, "A_log", "A_log"}, {heads})
      .hf.within(0, std::max(heads.size, head.size), 0);
  module.vector({Role::kLinearStepBias, "dt_bias", "dt_bias"}, {channels});
  module.vector(
      {Role::kLinearNorm, options.is_m3 ? "o_norm.weight" : "o_norm.scale", "o_norm.weight"},
      {head});
  module.dense({Role::kLinearOut, options.out, "o_proj"}, {channels}, {embed});
}

LinearAttention read_delta_attention(const ModelSettings& settings, ModelKey conv_key) {
  const int64_t heads = scaled_size(settings, "base_num_query_heads"_key);
  const int64_t head = settings.positive("head_dim"_key);
  return {heads,
          heads,
          head,
          head,
          settings.positive(conv_key),
          /*has_sigmoid_gate=*/true,
          /*decays_by_channel=*/true};
}

}  // namespace tensorferry
