#pragma once

#include "base/json_fwd.h"
#include "model_files/companion_files.h"

// What transformers knows of a tokenizer from the files beside tokenizer.json.
namespace tensorferry {

// The text of each named token, such as bos_token.
std::map<std::string, std::string> special_tokens(const Path& folder);

// The tokens that are never split, as tokenizer.json would list them, but without their ids.
Json added_tokens(const Path& folder);

}  // namespace tensorferry
