#include "model/blocks/hyper_connections.h"

#include <array>

#include "base/error.h"

namespace tensorferry {
namespace {

struct HyperPart {
  std::string name;
  Role::Kind role;
  Role::Kind scale;
};

// In the order that transformers joins them in.
const std::array<HyperPart, 3>& hyper_parts() {
  static const std::array<HyperPart, 3> parts = {{{"pre", Role::kHyperPre, Role::kHyperPreScale},
                                                  {"post", Role::kHyperPost, Role::kHyperPostScale},
                                                  {"res", Role::kHyperRes, Role::kHyperResScale}}};
  return parts;
}

// A MaxText setting, or else config.json, has given the count.
Dim streams_of(const Module& module) {
  const auto& known = module.architecture().hyper_connections;
  return known ? Dim{"", known->streams, "mhc_expansion_rate"}
               : module.size("mhc_expansion_rate"_key);
}

Dim all_streams(const Module& module) {
  return {"activation_embed", streams_of(module).size * module.architecture().embed};
}

// The lite form weighs every permutation of the streams.
Dims stream_mixes(const Module& module) {
  const Dim streams = streams_of(module);
  if (!module.settings().flag("enable_mhc_lite"_key)) return {streams, streams};
  if (streams.size > 8)
    fail("mhc_expansion_rate={} is too large for enable_mhc_lite. Lower it.", streams.size);
  Dim permutations{"", 1};
  for (int64_t k = 2; k <= streams.size; ++k) permutations.size *= k;
  return {permutations};
}

}  // namespace

void add_hyper_connections(const Module& module) { add_hyper_connections(module, nullptr); }

void add_hyper_connections(const Module& module, const char* block) {
  const auto named = [&](Role role, const std::string& maxtext, const char* hf) {
    if (block == nullptr) return Names(maxtext);
    role.module = block;
    return Names(role, maxtext, hf);
  };
  const Dim streams = streams_of(module);
  const Dims mixes = stream_mixes(module);
  const int64_t mix_count = mixes[0].size * (mixes.size() == 2 ? streams.size : 1);
  const int64_t total = 2 * streams.size + mix_count;
  module.norm(named(Role::kHyperNorm, "mhc_norm", ""), all_streams(module)).is_folded_norm =
      block != nullptr;
  int64_t index = 0;
  for (const HyperPart& part : hyper_parts()) {
    const bool is_res = part.role == Role::kHyperRes;
    Weight& alpha = module.kernel(named(part.role, part.name + "_alpha", "fn"),
                                  {all_streams(module)}, {{"", is_res ? mix_count : streams.size}});
    alpha.takes_folded_norm = block != nullptr;
    alpha.hf.within(0, total, index * streams.size);
    module.vector(named(part.scale, part.name + "_alpha_scale", "scale"), {{"", 1}})
        .hf.within(0, 3, index);
    module
        .vector(named(Role(part.role).bias(), part.name + "_beta", "base"),
                is_res ? mixes : Dims{streams})
        .hf.within(0, total, index * streams.size);
    ++index;
  }
}

void add_fused_hyper_connections(const Module& module, const char* block) {
  const int64_t streams = streams_of(module).size;
  for (const int64_t index : {0, 1}) {
    const HyperPart& part = hyper_parts()[index];
    const Role role(part.role, block);
    const Dim outputs = Dim{"", streams}.within(2 * streams, index * streams);
    module.kernel({role, "fn", "fn"}, {all_streams(module)}, {outputs})
        .hf.within(0, outputs.total, outputs.offset);
    module.vector({role.bias(), "base", "base"}, {outputs})
        .hf.within(0, outputs.total, outputs.offset);
    module.vector({{part.scale, block}, "scale", "scale"}, {Dim{"", 1}.within(2, index)})
        .hf.within(0, 2, index);
  }
}

void add_hyper_head(const Module& root) {
  const Module head = root.under("decoder.hc_head", "model.hc_head");
  const Role pre(Role::kHyperPre, Role::kOfHead);
  head.kernel({pre, "hc_fn", "hc_fn"}, {all_streams(root)}, {streams_of(root)});
  head.vector({pre.bias(), "hc_base", "hc_base"}, {streams_of(root)});
  head.vector({{Role::kHyperPreScale, Role::kOfHead}, "hc_scale", "hc_scale"}, {{"", 1}});
}

}  // namespace tensorferry
