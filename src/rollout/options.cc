#include "rollout/options.h"

#include "base/error.h"

namespace tensorferry {

Sampler parse_sampler(const std::string& name) {
  const std::string word = lowercase(name);
  if (word == "direct") return Sampler::kDirect;
  if (word == "native") return Sampler::kNative;
  if (word == "hf") return Sampler::kHf;
  fail("the target must be direct, native or hf, not '{}'.", name);
}

Settings stated_settings(const ModelRequest& request) {
  return Settings().with(request.file).with(request.overrides);
}

}  // namespace tensorferry
