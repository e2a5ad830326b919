#pragma once

#include <memory>

#include "storage/http/http.h"
#include "storage/hub/hub_settings.h"

namespace tensorferry {

// One commit of a model, and who reads it.
struct HubCommit {
  std::string url;  // As the user knows it.
  std::string repository;
  std::string id;
  std::shared_ptr<HubToken> token;
};

// Follows redirects. The token goes only to the endpoint's own host.
HttpResponse ask_hub(HttpRequest request, HubToken& token);
// Fails with the remedy unless the answer is a success. `url` is what the user asked for.
void require_granted(const HttpResponse& response, const std::string& url, const HubToken& token);

// `size` is -1 if the listing gave none.
std::shared_ptr<const RemoteFile> hub_file(const HubCommit& commit, const std::string& name,
                                           int64_t size);

}  // namespace tensorferry
