#include "rollout/options.h"

#include <algorithm>

#include "base/error.h"

namespace tensorferry {

Strings sampler_names() { return {"direct", "native", "hf", "vllm", "tpu-inference"}; }

Sampler parse_sampler(const std::string& name) {
  const Strings names = sampler_names();
  const auto found = std::ranges::find(names, lowercase(name));
  if (found == names.end())
    fail("the target must be one of {}, not '{}'.", join(names, ", "), name);
  return static_cast<Sampler>(found - names.begin());
}

Settings stated_settings(const ModelRequest& request) {
  return Settings().with(request.file).with(request.overrides);
}

}  // namespace tensorferry
