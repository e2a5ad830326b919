#include "storage/hub/hub.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <set>

#include "base/environment.h"
#include "base/json.h"
#include "storage/file.h"
#include "storage/hub/hub_file.h"

namespace tensorferry {
namespace {

constexpr int64_t kMaxHubFiles = 1'000'000;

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
    if (parts.size() > 2 && parts[0] == "models") parts.erase(parts.begin());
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

// The URL in a Link header that has rel="next", or nothing.
std::string next_page(const HttpResponse& response) {
  for (const std::string& link : split(response.header("link"), '<')) {
    const size_t end = link.find('>');
    if (end != std::string::npos && contains(replace_all(link.substr(end), "\"", ""), "rel=next"))
      return link.substr(0, end);
  }
  return "";
}

// Every entry, page after page. Nothing from a mirror that lacks this call.
std::optional<Json> list_tree(const HubCommit& commit) {
  const std::string first = fmt::format("{}/api/models/{}/tree/{}?recursive=true", hub_endpoint(),
                                        commit.repository, commit.id);
  const std::string origin = "the Hub's listing of " + commit.url;
  Json entries = Json::array();
  std::set<std::string> seen;
  for (std::string url = first; !url.empty();) {
    if (!seen.insert(url).second) fail("the pages of {} do not end. Check HF_ENDPOINT.", origin);
    const HttpResponse response = ask_hub({"list " + commit.url, url}, *commit.token);
    if (url == first && !response.ok()) return std::nullopt;
    require_granted(response, commit.url, *commit.token);
    // Wrapped, to have the limits on JSON apply.
    const Json page = parse_json_object("{\"page\":" + response.body + "}", origin);
    for (const Json& entry : member(page, "page")) entries.push_back(entry);
    require_at_most(std::ssize(entries), kMaxHubFiles, "files", origin);
    url = next_page(response);
  }
  return entries;
}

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
    HubCommit commit{address.root(), address.repository, "", std::make_shared<HubToken>()};
    const HttpResponse response =
        ask_hub({"look up " + commit.url,
                 fmt::format("{}/api/models/{}/revision/{}?blobs=true", hub_endpoint(),
                             address.repository, url_encode(address.revision))},
                *commit.token);
    require_granted(response, commit.url, *commit.token);
    const std::string origin = "the Hub's description of " + commit.url;
    const Json model = parse_json_object(response.body, origin);
    return reading_json(origin, [&] {
      commit.id = model.at("sha");
      if (!is_word(commit.id)) fail("{} names no commit. Check HF_ENDPOINT.", origin);
      // The description's own list may be cut short in a large repository.
      const std::optional<Json> tree = list_tree(commit);
      Files files;
      for (const Json& entry : tree ? *tree : model.at("siblings")) {
        if (tree && entry.at("type") != "file") continue;
        const std::string name = entry.at(tree ? "path" : "rfilename");
        const Json& size = member(entry, "size");
        files[name] = hub_file(commit, name, size.is_null() ? -1 : size.get<int64_t>());
      }
      return files;
    });
  }

  std::mutex mutex_;
  std::map<std::string, std::optional<Files>> models_;
};

Path offline_snapshot(const HubAddress& address) {
  const Path cache = hub_cache_of(address.repository);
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
