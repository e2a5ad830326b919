#pragma once

// This folder reads models on the Hugging Face Hub, named as hf://org/name[@revision][/file]. It
// takes its token, endpoint and cache from where huggingface_hub keeps them. It never writes to the
// Hub.

#include <string>
#include <string_view>

namespace tensorferry {

constexpr std::string_view kHubScheme = "hf://";

// Overrides HF_TOKEN for the models that this thread goes on to open, unless it is empty.
std::string& given_hub_token();

// Whether the text has the form org/name[@revision].
bool is_hub_name(std::string_view text);
// The URL in its one spelling; under HF_HUB_OFFLINE, its place in the local cache.
std::string resolve_hub_url(const std::string& url);

}  // namespace tensorferry
