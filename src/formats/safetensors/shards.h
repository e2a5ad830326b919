#pragma once

#include "base/text.h"

namespace tensorferry {

// As in model-00001-of-00004.safetensors.
bool is_shard(const std::string& name);

// The shards among these file names, if all are of one set and none of it is absent. Else nothing:
// beside the remains of another set, it is not known which is the newer.
Strings complete_shards(const Strings& names);

}  // namespace tensorferry
