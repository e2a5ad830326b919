#include "storage/hub/hub_file.h"

#include <atomic>

#include "base/error.h"

namespace tensorferry {
namespace {

constexpr int kMaxRedirects = 8;

bool is_on_hub(const std::string& url) { return origin_of(url) == origin_of(hub_endpoint()); }

HttpResponse send_with_token(HttpRequest request, HubToken& token) {
  for (bool is_first = true;; is_first = false) {
    const std::string text = is_on_hub(request.url) ? token.text() : "";
    if (!text.empty())
      request.headers = {bearer_header(text, "HF_TOKEN, hf_access_token or `hf auth login`")};
    HttpResponse response = send(request);
    if (response.status != 401 || text.empty() || !is_first || !token.renew(text)) return response;
  }
}

bool is_redirect(const HttpResponse& response) {
  return response.status / 100 == 3 && !response.redirect.empty();
}

[[noreturn]] void fail_looping(const HttpRequest& request) {
  throw EnvironmentError(
      fmt::format("cannot {}: the redirects do not end. Check HF_ENDPOINT.", request.action));
}

class HubFile : public RemoteFile {
 public:
  HubFile(const HubCommit& commit, const std::string& name, int64_t size)
      : label_(commit.url + "/" + name),
        token_(commit.token),
        commit_(commit.id),
        address_(fmt::format("{}/{}/resolve/{}/{}", hub_endpoint(), commit.repository, commit_,
                             replace_all(url_encode(name), "%2F", "/"))),
        size_(size) {
    const Path cached = path_inside(hub_cache_of(commit.repository) / "snapshots" / commit_, name);
    if (!is_file(cached) || (size >= 0 && size_of_file(cached) != size)) return;
    cached_ = cached;
    size_ = size_of_file(cached).value();
  }

  std::string version() const override { return commit_; }

  // Mirrors list no sizes.
  int64_t size() const override {
    if (size_ >= 0) return size_;
    char first = 0;
    const HttpResponse response = fetch(address_, {0, 1, &first});
    if (response.status == 416) return size_ = 0;
    require_granted(response, label_, *token_);
    const std::string range = response.header("content-range");
    const std::string total = response.status == 200 ? response.header("content-length")
                                                     : range.substr(range.find('/') + 1);
    if (!is_digits(total) || total.size() > 18)
      throw EnvironmentError(fmt::format("{} gives no size for {}.", hub_endpoint(), label_));
    return size_ = std::stoll(total);
  }

  void read(int64_t offset, void* data, int64_t bytes) const override {
    if (!cached_.empty()) return File::open(cached_).read(offset, data, bytes);
    if (bytes == 0) return;
    const ByteRange range{offset, bytes, data};
    const bool wants_link = bytes != size_ && takes_links_;
    if (wants_link && read_by_link(range)) return;
    require_granted(fetch(address_, range), label_, *token_);
    if (wants_link) takes_links_ = false;
  }

 private:
  HttpResponse fetch(const std::string& url, const ByteRange& range) const {
    return ask_hub({.action = "read " + label_, .url = url, .range = range}, *token_);
  }

  // Resolves are rationed, so all threads share one link until it expires.
  bool read_by_link(const ByteRange& range) const {
    const Link first = link_after(0);
    return fetch(first.url, range).ok() || fetch(link_after(first.number).url, range).ok();
  }

  struct Link {
    int64_t number = 0;
    std::string url;
  };

  Link link_after(int64_t spent) const {
    const std::lock_guard lock(mutex_);
    if (link_.number == spent) link_ = {spent + 1, resolve()};
    return link_;
  }

  // A link may be signed for the range that it was asked with, so it is asked with none. The last
  // step is left out, since a CDN may refuse to send a large file whole.
  std::string resolve() const {
    HttpRequest request{.action = "read " + label_, .url = address_, .wants_body = false};
    for (int hop = 0; hop < kMaxRedirects; ++hop) {
      if (!is_on_hub(request.url) && !contains(split(request.url, '?').at(0), "/resolve/"))
        return request.url;
      const HttpResponse response = send_with_token(request, *token_);
      if (!is_redirect(response)) return request.url;
      request.url = response.redirect;
    }
    fail_looping(request);
  }

  std::string label_;
  std::shared_ptr<HubToken> token_;
  std::string commit_;
  std::string address_;
  Path cached_;
  mutable std::mutex mutex_;
  mutable Link link_;
  mutable std::atomic<bool> takes_links_ = true;  // Or else each range needs a link of its own.
  mutable std::atomic<int64_t> size_;
};

}  // namespace

HttpResponse ask_hub(HttpRequest request, HubToken& token) {
  for (int hop = 0; hop < kMaxRedirects; ++hop) {
    HttpResponse response = send_with_token(request, token);
    if (!is_redirect(response)) return response;
    request.url = response.redirect;
  }
  fail_looping(request);
}

void require_granted(const HttpResponse& response, const std::string& url, const HubToken& token) {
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
      !is_refusal            ? ""
      : token.text().empty() ? " If it is gated or private, accept its terms and set HF_TOKEN."
                             : " Accept its terms on the Hub, and run `hf auth login` or set "
                               "HF_TOKEN to a token that has access."));
}

std::shared_ptr<const RemoteFile> hub_file(const HubCommit& commit, const std::string& name,
                                           int64_t size) {
  return std::make_shared<HubFile>(commit, name, size);
}

}  // namespace tensorferry
