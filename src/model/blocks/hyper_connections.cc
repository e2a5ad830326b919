#include "model/blocks/hyper_connections.h"

#include "base/error.h"

namespace tensorferry {

void add_hyper_connections(const Module& module) {
  const Dim streams = module.size("mhc_expansion_rate"_key);
  const Dim all{"activation_embed", streams.size * module.architecture().embed};
  Dims mixes = {streams, streams};
  if (module.settings().flag("enable_mhc_lite"_key)) {
    if (streams.size > 8)
      fail("mhc_expansion_rate={} is too large for enable_mhc_lite. Lower it.", streams.size);
    mixes = {{"", 1}};
    for (int64_t k = 2; k <= streams.size; ++k) mixes[0].size *= k;
  }
  module.norm("mhc_norm", all);
  for (const std::string part : {"pre", "post", "res"}) {
    const Dims outputs = part == "res" ? mixes : Dims{streams};
    module.vector(part + "_alpha",
                  {all, {"", outputs[0].size * (outputs.size() == 2 ? streams.size : 1)}});
    module.vector(part + "_alpha_scale", {{"", 1}});
    module.vector(part + "_beta", outputs);
  }
}

}  // namespace tensorferry
