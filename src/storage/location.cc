#include "storage/location.h"

#include <algorithm>

#include "base/environment.h"
#include "base/error.h"
#include "storage/gcs/bucket.h"
#include "storage/gcs/google_credentials.h"
#include "storage/hub/hub.h"

namespace tensorferry {
namespace {

namespace fs = std::filesystem;

std::string plain_url(const std::string& url) {
  const size_t start = url.find("://") + 3;
  Strings parts;
  for (const std::string& part : split(std::string_view(url).substr(start), '/')) {
    if (part == ".." && parts.size() > 1) {
      parts.pop_back();
    } else if (!is_one_of(part, {"", ".", ".."})) {
      parts.push_back(part);
    }
  }
  return url.substr(0, start) + join(parts, "/");
}

Path remote_path(const std::string& scheme, const std::string& rest) {
  std::string url = plain_url(scheme + rest);
  if (scheme == kBucketScheme) {
    if (url == scheme || rest.starts_with('/'))
      fail("{}{} names no bucket. Write gs://bucket/folder.", scheme, rest);
    forget_credentials();
  } else if (scheme == kHubScheme) {
    url = resolve_hub_url(url);
  } else {
    fail("{} paths are not supported. Use a local path, gs://bucket/folder or hf://org/name.",
         scheme);
  }
  if (RemoteStore* store = store_of(url)) store->forget(url);
  return url;
}

// No shell has seen a path in a file, in a Python call or after `--flag=`.
std::string with_home(const std::string& text) {
  if (text != "~" && !text.starts_with("~/")) return text;
  const std::string home = first_variable({"HOME"});
  if (home.empty()) fail("{} starts with ~, but HOME is not set. Write the path in full.", text);
  return home + text.substr(1);
}

}  // namespace

RemoteStore* store_of(const std::string& path) {
  if (path.starts_with(kBucketScheme)) return &bucket_store();
  return path.starts_with(kHubScheme) ? &hub_store() : nullptr;
}

bool is_remote(const Path& path) { return store_of(path.native()) != nullptr; }

Path user_path(const std::string& text) {
  if (text.empty()) fail("a path is empty. Check the variables in your command.");
  if (const size_t end = text.find("://"); end != std::string::npos)
    return remote_path(lowercase(text.substr(0, end + 3)), text.substr(end + 3));
  // `..` after a link does not mean the link's parent, so only the system can resolve it.
  const Path absolute = fs::absolute(with_home(text));
  const Path path = is_one_of("..", split(text, '/')) ? fs::weakly_canonical(absolute)
                                                      : absolute.lexically_normal();
  return path.has_filename() ? path : path.parent_path();
}

Path model_path(const std::string& text) {
  return user_path(is_hub_name(text) && !is_present(text) ? std::string(kHubScheme) + text : text);
}

void require_writable_kind(const Path& destination) {
  if (!is_remote(destination)) return;
  if (!destination.string().starts_with(kBucketScheme)) {
    fail("{} is on the Hub, which tensorferry only reads. Write to a folder, and run `hf upload`.",
         destination.string());
  }
  if (!is_remote(destination.parent_path()))
    fail("{0} is a whole bucket. Name a folder in it, as in {0}/model.", destination.string());
}

Path real_path(const Path& path) {
  if (is_remote(path)) return plain_url(path);
  std::error_code error;
  Path real = fs::weakly_canonical(fs::absolute(path), error);
  if (error) fail_system("examine", path, error.value());
  return real;
}

bool is_within(const Path& inner, const Path& outer) {
  return std::mismatch(outer.begin(), outer.end(), inner.begin(), inner.end()).first == outer.end();
}

}  // namespace tensorferry
