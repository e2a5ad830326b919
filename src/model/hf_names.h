#pragma once

#include "model/family.h"

namespace tensorferry {

// Hugging Face files may name a tensor otherwise than transformers' modules do.

// From any of its spellings.
std::string module_tensor_name(const Family& family, const std::string& stored);
// What the published weights call it.
std::string published_name(const Family& family, const std::string& name);

}  // namespace tensorferry
