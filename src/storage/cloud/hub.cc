#include "storage/cloud/hub.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <set>

#include "base/environment.h"
#include "base/json.h"
#include "storage/cloud/http.h"
#include "storage/file.h"

namespace tensorferry {
namespace {

constexpr int kMostRedirects = 8;

bool is_word(std::string_view text) {
  const auto is_allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
  };
  return !text.empty() && text[0] != '.' && std::all_of(text.begin(), text.end(), is_allowed);
}

struct HubAddress {
  explicit HubAddress(const std::string& url) {
    Strings parts = split(std::string_view(url).substr(kHubScheme.size()), '/');
    std::erase(parts, "");
    const size_t own = parts.size() < 2 || contains(parts[0], "@") ? 1 : 2;
    parts.resize(std::max(parts.size(), own));
    auto rest = parts.begin() + static_cast<std::ptrdiff_t>(own);
    if (const size_t at = parts[own - 1].find('@'); at != std::string::npos) {
      revision = url_decode(parts[own - 1].substr(at + 1));
      parts[own - 1].resize(at);
      // Other revisions that have a slash spell it %2F.
      if (revision == "refs" && parts.end() - rest >= 2) {
        revision = join({revision, rest[0], rest[1]}, "/");
        rest = parts.erase(rest, rest + 2);
      }
    }
    repository = join({parts.begin(), rest}, "/");
    file = join({rest, parts.end()}, "/");
    is_valid = std::all_of(parts.begin(), rest, is_word) && !revision.empty();
  }

  std::string root() const {
    return fmt::format(
        "{}{}{}", kHubScheme, repository,
        revision == "main" && contains(repository, "/") ? "" : "@" + url_encode(revision));
  }

  std::string repository;
  std::string revision = "main";
  std::string file;
  bool is_valid = false;
};

Path hub_home() {
  if (const std::string home = first_variable({"HF_HOME"}); !home.empty()) return home;
  const std::string cache = first_variable({"XDG_CACHE_HOME"});
  return Path(cache.empty() ? first_variable({"HOME"}) + "/.cache" : cache) / "huggingface";
}

Path cache_of(const std::string& repository) {
  const std::string chosen = first_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"});
  return std::filesystem::absolute(chosen.empty() ? hub_home() / "hub" : Path(chosen)) /
         ("models--" + replace_all(repository, "/", "--"));
}

std::string endpoint() {
  const std::string chosen = first_variable({"HF_ENDPOINT"});
  return chosen.empty() ? "https://huggingface.co"
                        : chosen.substr(0, chosen.find_last_not_of('/') + 1);
}

std::string find_token() {
  if (!given_hub_token().empty()) return trimmed(given_hub_token());
  const std::string given = trimmed(first_variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}));
  const std::string chosen = first_variable({"HF_TOKEN_PATH"});
  const Path file = chosen.empty() ? hub_home() / "token" : Path(chosen);
  return given.empty() && is_file(file) ? trimmed(read_file(file)) : given;
}

// Follows redirects, and leaves the last URL in the request.
HttpResponse get(HttpRequest& request, const std::string& token) {
  for (int hop = 0; hop < kMostRedirects; ++hop) {
    request.headers.clear();
    if (!token.empty() && origin_of(request.url) == origin_of(endpoint()))
      request.headers.push_back(
          bearer_header(token, "HF_TOKEN, hf_access_token or `hf auth login`"));
    HttpResponse response = send(request);
    if (response.status / 100 != 3 || response.redirect.empty()) return response;
    request.url = response.redirect;
  }
  throw EnvironmentError(
      fmt::format("cannot {}: the redirects do not end. Check HF_ENDPOINT.", request.action));
}

void require_granted(const HttpResponse& response, const std::string& url,
                     const std::string& token) {
  if (response.status == 200 || response.status == 206) return;
  // Without a token, the Hub does not tell a private model from one that does not exist.
  if (response.status == 404 || response.header("x-error-code") == "RepoNotFound") {
    fail(
        "{} is not on the Hub ({}). Check the name and revision; for a private model, set "
        "HF_TOKEN.",
        url, response.summary());
  }
  const bool is_refusal = response.status == 401 || response.status == 403;
  throw EnvironmentError(fmt::format(
      "cannot read {} ({}).{}", url, response.summary(),
      !is_refusal     ? ""
      : token.empty() ? " If it is gated or private, accept its terms and set HF_TOKEN."
                      : " Accept its terms on the Hub, or set HF_TOKEN to one that has access."));
}

class HubFile : public RemoteFile {
 public:
  HubFile(const HubAddress& model, std::string token, std::string commit, const std::string& name,
          int64_t size)
      : label_(model.root() + "/" + name),
        token_(std::move(token)),
        commit_(std::move(commit)),
        address_(fmt::format("{}/{}/resolve/{}/{}", endpoint(), model.repository, commit_,
                             replace_all(url_encode(name), "%2F", "/"))),
        location_(address_),
        size_(size) {
    const Path cached = path_inside(cache_of(model.repository) / "snapshots" / commit_, name);
    if (!is_file(cached) || (size >= 0 && size_of_file(cached) != size)) return;
    cached_ = cached;
    size_ = size_of_file(cached).value();
  }

  std::string version() const override { return commit_; }

  // Mirrors list no sizes.
  int64_t size() const override {
    if (size_ >= 0) return size_;
    char first = 0;
    const HttpResponse response = fetch({0, 1, &first});
    const std::string range = response.header("content-range");
    std::string total = range.substr(range.find('/') + 1);
    if (response.status == 200) total = response.header("content-length");
    if (response.status == 416) total = "0";
    if (!is_digits(total) || total.size() > 18)
      throw EnvironmentError(fmt::format("{} gives no size for {}.", endpoint(), label_));
    return size_ = std::stoll(total);
  }

  void read(int64_t offset, void* data, int64_t bytes) const override {
    if (!cached_.empty()) return File::open(cached_).read(offset, data, bytes);
    if (bytes > 0) require_granted(fetch({offset, bytes, data}), label_, token_);
  }

 private:
  // Asks where the last redirect led, which saves a round trip until that link expires.
  HttpResponse fetch(const ByteRange& range) const {
    std::unique_lock lock(mutex_);
    HttpRequest request{.action = "read " + label_, .url = location_, .range = range};
    lock.unlock();
    const bool is_remembered = request.url != address_;
    HttpResponse response = get(request, token_);
    if (!response.ok() && is_remembered) {
      request.url = address_;
      response = get(request, token_);
    }
    if (response.status != 416) require_granted(response, label_, token_);
    lock.lock();
    location_ = request.url;
    return response;
  }

  std::string label_;
  std::string token_;
  std::string commit_;
  std::string address_;
  Path cached_;
  mutable std::mutex mutex_;
  mutable std::string location_;
  mutable std::atomic<int64_t> size_;
};

class HubStore : public RemoteStore {
 public:
  std::shared_ptr<const RemoteFile> find(const std::string& url) override {
    const HubAddress address(url);
    if (address.file.empty()) return nullptr;
    const std::lock_guard lock(mutex_);
    const Files& files = files_of(address);
    const auto found = files.find(address.file);
    return found == files.end() ? nullptr : found->second;
  }

  std::optional<Strings> list(const std::string& url) override {
    const HubAddress address(url);
    const std::string prefix = address.file.empty() ? "" : address.file + "/";
    const std::lock_guard lock(mutex_);
    std::set<std::string> names;
    for (const auto& [name, file] : files_of(address)) {
      if (name.starts_with(prefix)) names.insert(split(name.substr(prefix.size()), '/').at(0));
    }
    if (names.empty()) return std::nullopt;
    return Strings(names.begin(), names.end());
  }

  void forget(const std::string& url) override {
    const std::lock_guard lock(mutex_);
    models_[HubAddress(url).root()].reset();
  }

 private:
  using Files = std::map<std::string, std::shared_ptr<const RemoteFile>>;

  // Only models that the user named are asked for: the parent of one is no model.
  const Files& files_of(const HubAddress& address) {
    static const Files kNone;
    const auto named = models_.find(address.root());
    if (named == models_.end()) return kNone;
    if (!named->second) named->second = fetch_files(address);
    return *named->second;
  }

  // All are then read at one commit, even if the branch moves.
  static Files fetch_files(const HubAddress& address) {
    const std::string token = find_token();
    HttpRequest request{"look up " + address.root(),
                        fmt::format("{}/api/models/{}/revision/{}?blobs=true", endpoint(),
                                    address.repository, url_encode(address.revision))};
    const HttpResponse response = get(request, token);
    require_granted(response, address.root(), token);
    const std::string origin = "the Hub's description of " + address.root();
    const Json model = parse_json_object(response.body, origin);
    return reading_json(origin, [&] {
      const std::string commit = model.at("sha");
      if (!is_word(commit)) fail("{} names no commit. Check HF_ENDPOINT.", origin);
      Files files;
      for (const Json& entry : model.at("siblings")) {
        const std::string name = entry.at("rfilename");
        const Json& size = member(entry, "size");
        files[name] = std::make_shared<HubFile>(address, token, commit, name,
                                                size.is_null() ? -1 : size.get<int64_t>());
      }
      return files;
    });
  }

  std::mutex mutex_;
  std::map<std::string, std::optional<Files>> models_;
};

Path offline_snapshot(const HubAddress& address) {
  const Path cache = cache_of(address.repository);
  const Path reference = path_inside(cache / "refs", address.revision);
  Path snapshot = path_inside(
      cache / "snapshots", is_file(reference) ? trimmed(read_file(reference)) : address.revision);
  if (is_folder(snapshot)) return snapshot;
  throw EnvironmentError(
      fmt::format("HF_HUB_OFFLINE is set, and {} is not in {}. Unset it, or run `hf download {}`.",
                  address.root(), cache.parent_path().string(), address.repository));
}

}  // namespace

std::string& given_hub_token() {
  thread_local std::string token;
  return token;
}

bool is_hub_name(std::string_view text) {
  const Strings parts = split(text.substr(0, text.find('@')), '/');
  return parts.size() == 2 && is_word(parts[0]) && is_word(parts[1]);
}

std::string resolve_hub_url(const std::string& url) {
  const HubAddress address(url);
  if (!address.is_valid) fail("{} names no model. Write hf://org/name[@revision].", url);
  const std::string offline = lowercase(first_variable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}));
  const Path root = is_one_of(offline, {"1", "on", "yes", "true"}) ? offline_snapshot(address)
                                                                   : Path(address.root());
  return address.file.empty() ? root : path_inside(root, address.file);
}

RemoteStore& hub_store() {
  static HubStore store;
  return store;
}

}  // namespace tensorferry
