#pragma once

// This folder is the HTTP client that buckets and the Hub share. It loads libcurl on first use,
// tries failed requests again, and slows down for a server that throttles.

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.h"
#include "storage/holder.h"

namespace tensorferry {

// Bytes of a resource, and where to put them.
struct ByteRange {
  int64_t offset = 0;
  int64_t length = 0;
  void* target = nullptr;
};

struct HttpRequest {
  std::string action;  // For errors, as in "read gs://b/o". A URL may hold a secret.
  std::string url;
  std::string method = "GET";
  Strings headers;
  std::vector<std::string_view> body;
  ByteRange range;
  bool is_link_local = false;  // Takes no proxy, and answers quickly or not at all.
  bool wants_body = true;      // Or else a success ends with its headers.
};

struct HttpResponse {
  int status = 0;       // 0 if there was no whole answer.
  std::string failure;  // Why not.
  bool is_unknown_host = false;
  bool is_untrusted = false;                   // Its certificate could not be verified.
  std::map<std::string, std::string> headers;  // By names in lower case.
  std::string body;                            // Unless it went to the range's target.
  std::string redirect;                        // The absolute URL, which is not followed.

  bool ok() const { return status >= 200 && status < 300; }
  std::string header(const std::string& name) const;
  // "HTTP 403: ...", with the server's own words if it gave any.
  std::string summary() const;
};

HttpResponse send_once(const HttpRequest& request);
// Tries again, with backoff, after 408, 429, 5xx or a broken connection, and then gives up with an
// EnvironmentError. A server that throttles is waited for longer. Any other answer is returned.
HttpResponse send(const HttpRequest& request);

int most_attempts();
// In seconds. It grows with the attempts, and differs between threads.
double pause_after(int attempt);

std::string url_encode(std::string_view text);
std::string url_decode(std::string_view text);
// Scheme, host and port, or nothing for a URL that is malformed.
std::string origin_of(const std::string& url);
// `source` names where the token came from, should it not be one.
std::string bearer_header(const std::string& token, std::string_view source);

}  // namespace tensorferry
