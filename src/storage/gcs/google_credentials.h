#pragma once

#include <string>

#include "base/text.h"

// Application default credentials, found as Google's libraries find them.
namespace tensorferry {

// Names the project that pays, in a bucket where the requester does.
constexpr const char* kQuotaProjectVariable = "GOOGLE_CLOUD_QUOTA_PROJECT";

// Cloud Storage's address, or STORAGE_EMULATOR_HOST's.
std::string storage_endpoint();

// Those that say who asks, with a token that is fresh. None for anonymous requests.
Strings authorization_headers();
// Has the next call fetch a new token, unless that was done since `used`. False if there is none.
bool discard_token(const Strings& used);

// For errors: who the requests are made as.
std::string google_identity();

// Credentials are then looked for anew, as after a login.
void forget_credentials();

}  // namespace tensorferry
