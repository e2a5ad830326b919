#pragma once

#include <string>

namespace tensorferry {

// Whether the key of a setting, or a flag, stands for an access token.
bool names_token(const std::string& key);

// Blanks the value of a `key=value` word that is a token, so that nothing later can print or store
// it. MaxText's hf_access_token is first put where only this thread's Hub requests see it.
void withhold_token(std::string& word);

}  // namespace tensorferry
