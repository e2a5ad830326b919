#pragma once

#include "base/json_fwd.h"
#include "convert/output.h"
#include "identify/identify.h"

// What the Hugging Face and the Tunix output both need: a model that a config.json describes.
namespace tensorferry {

// The checked source, without its vocabulary's padding. `options` get the tokenizer that is found.
Identity exported_source(ModelSource source, ConvertOptions& options, Notes& notes);

// The config.json for the outputs of `plan`.
Json exported_config(const Identity& known, const ConvertOptions& options, const Plan& plan,
                     Notes& notes);

// The config.json that a vision tower was published with, if that is at hand.
std::optional<HfConfig> published_config(const KnownModel& known, const ConvertOptions& options);

}  // namespace tensorferry
