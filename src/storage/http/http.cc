#include "storage/http/http.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstring>
#include <memory>
#include <mutex>

#include "base/environment.h"
#include "base/interrupt.h"
#include "base/json.h"
#include "base/threads.h"
#include "base/units.h"
#include "storage/http/libcurl.h"

namespace tensorferry {
namespace {

constexpr int kPollMilliseconds = 50;
constexpr long kStallSeconds = 60;
constexpr int64_t kMaxBodyBytes = 256 * kMiB;
constexpr size_t kMaxIdleConnections = 64;
// Each has a pair of descriptors of its own and a socket for each host, and files need the rest.
constexpr int kFilesForConnection = 8;

// The multi handle owns the sockets, and lets a transfer be left between two polls.
struct Connection {
  std::unique_ptr<CURLM, decltype(&curl_multi_cleanup)> multi{curl().multi_init(),
                                                              curl().multi_cleanup};
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> easy{curl().easy_init(), curl().easy_cleanup};
};

class ConnectionPool {
 public:
  ConnectionPool() { curl().global_init(CURL_GLOBAL_DEFAULT); }

  // Waits while the limit on open files allows no more.
  std::unique_ptr<Connection> take() {
    std::unique_lock lock(mutex_);
    Process& own = processes_[getpid()];
    while (own.idle.empty() && own.busy >= std::max(most_open_files() / kFilesForConnection, 1)) {
      throw_if_interrupted();
      own.returned.wait_for(lock, std::chrono::milliseconds(kPollMilliseconds));
    }
    auto connection =
        own.idle.empty() ? std::make_unique<Connection>() : std::move(own.idle.back());
    if (!own.idle.empty()) own.idle.pop_back();
    if (!connection->multi || !connection->easy)
      throw EnvironmentError("cannot open a connection. Raise the limit with `ulimit -n`.");
    ++own.busy;
    return connection;
  }

  void give_back(std::unique_ptr<Connection> connection) {
    curl().easy_reset(connection->easy.get());
    const std::lock_guard lock(mutex_);
    Process& own = processes_[getpid()];
    if (own.idle.size() < kMaxIdleConnections) own.idle.push_back(std::move(connection));
    --own.busy;
    own.returned.notify_one();
  }

 private:
  struct Process {
    std::vector<std::unique_ptr<Connection>> idle;
    int busy = 0;
    std::condition_variable returned;
  };

  std::mutex mutex_;
  // After a fork the others are the parent's sockets, which must be neither used nor shut.
  std::map<pid_t, Process> processes_;
};

// Never destroyed, since threads of a Python process may still use it at exit.
ConnectionPool& pool() {
  static auto* const connections = new ConnectionPool();
  return *connections;
}

// A wheel's libcurl knows only where the system that built it keeps certificates.
std::string certificate_file() {
  std::string chosen = first_variable({"CURL_CA_BUNDLE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"});
  for (const char* usual : {"/etc/ssl/certs/ca-certificates.crt",
                            "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"}) {
    if (chosen.empty() && access(usual, R_OK) == 0) chosen = usual;
  }
  return chosen;
}

// One request and its answer.
class Exchange {
 public:
  Exchange(const HttpRequest& request, Connection& connection)
      : request_(request), multi_(connection.multi.get()), easy_(connection.easy.get()) {
    set_options();
    curl().multi_add_handle(multi_, easy_);
  }
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange() {
    curl().multi_remove_handle(multi_, easy_);
    curl().slist_free_all(headers_);
  }

  HttpResponse run() {
    const CURLcode code = perform();
    const bool has_range = wants_range() && is_success();
    if (has_range && received_ == request_.range.length) return finished();
    if (code == CURLE_OK && !has_range) return finished();
    if (!request_.wants_body && is_success()) return finished();
    if (response_.failure.empty())
      response_.failure = code == CURLE_OK ? "the answer ended early" : curl().easy_strerror(code);
    response_.is_unknown_host = code == CURLE_COULDNT_RESOLVE_HOST;
    response_.is_untrusted =
        code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
    return std::move(response_);
  }

 private:
  bool wants_range() const { return request_.range.length > 0; }
  bool is_success() const { return status() == 200 || status() == 206; }

  int status() const {
    long code = 0;
    curl().easy_getinfo(easy_, CURLINFO_RESPONSE_CODE, &code);
    return static_cast<int>(code);
  }

  HttpResponse finished() {
    response_.status = status();
    const char* location = nullptr;
    curl().easy_getinfo(easy_, CURLINFO_REDIRECT_URL, &location);
    if (location != nullptr) response_.redirect = location;
    return std::move(response_);
  }

  CURLcode perform() {
    for (int running = 1; curl().multi_perform(multi_, &running) == CURLM_OK && running > 0;) {
      throw_if_interrupted();
      curl().multi_poll(multi_, nullptr, 0, kPollMilliseconds, nullptr);
    }
    int left = 0;
    const CURLMsg* message = curl().multi_info_read(multi_, &left);
    return message != nullptr ? message->data.result : CURLE_FAILED_INIT;
  }

  void set_options() {
    curl().easy_setopt(easy_, CURLOPT_URL, request_.url.c_str());
    curl().easy_setopt(easy_, CURLOPT_USERAGENT, "tensorferry/" TENSORFERRY_VERSION);
    curl().easy_setopt(easy_, CURLOPT_NOSIGNAL, 1L);
    // Ranges go faster over many connections than multiplexed over one.
    curl().easy_setopt(easy_, CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
    curl().easy_setopt(easy_, CURLOPT_BUFFERSIZE, long{256 * kKiB});
    curl().easy_setopt(easy_, CURLOPT_UPLOAD_BUFFERSIZE, long{256 * kKiB});
    curl().easy_setopt(easy_, CURLOPT_CONNECTTIMEOUT, request_.is_link_local ? 2L : 20L);
    curl().easy_setopt(easy_, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl().easy_setopt(easy_, CURLOPT_LOW_SPEED_TIME, kStallSeconds);
    curl().easy_setopt(easy_, CURLOPT_HEADERFUNCTION, &Exchange::on_header);
    curl().easy_setopt(easy_, CURLOPT_HEADERDATA, this);
    curl().easy_setopt(easy_, CURLOPT_WRITEFUNCTION, &Exchange::on_data);
    curl().easy_setopt(easy_, CURLOPT_WRITEDATA, this);
    if (request_.is_link_local) curl().easy_setopt(easy_, CURLOPT_NOPROXY, "*");
    if (const std::string file = certificate_file(); !file.empty())
      curl().easy_setopt(easy_, CURLOPT_CAINFO, file.c_str());
    if (request_.method == "POST") {
      set_body();
    } else if (request_.method != "GET") {
      curl().easy_setopt(easy_, CURLOPT_CUSTOMREQUEST, request_.method.c_str());
    }
    Strings headers = request_.headers;
    headers.emplace_back("Expect:");  // Or each upload costs a round trip more.
    if (const ByteRange& range = request_.range; wants_range()) {
      headers.push_back(
          fmt::format("Range: bytes={}-{}", range.offset, range.offset + range.length - 1));
    }
    for (const std::string& line : headers) headers_ = curl().slist_append(headers_, line.c_str());
    curl().easy_setopt(easy_, CURLOPT_HTTPHEADER, headers_);
  }

  void set_body() {
    curl_off_t bytes = 0;
    for (const std::string_view part : request_.body) bytes += std::ssize(part);
    curl().easy_setopt(easy_, CURLOPT_POST, 1L);
    curl().easy_setopt(easy_, CURLOPT_POSTFIELDSIZE_LARGE, bytes);
    curl().easy_setopt(easy_, CURLOPT_READFUNCTION, &Exchange::on_read);
    curl().easy_setopt(easy_, CURLOPT_READDATA, this);
    curl().easy_setopt(easy_, CURLOPT_SEEKFUNCTION, &Exchange::on_seek);
    curl().easy_setopt(easy_, CURLOPT_SEEKDATA, this);
  }

  static int on_seek(void* self, curl_off_t offset, int /*origin*/) {
    static_cast<Exchange*>(self)->sent_ = offset;
    return CURL_SEEKFUNC_OK;
  }

  static size_t on_read(char* data, size_t /*one*/, size_t room, void* self) {
    Exchange& exchange = *static_cast<Exchange*>(self);
    size_t skipped = exchange.sent_;
    for (const std::string_view part : exchange.request_.body) {
      if (skipped < part.size()) {
        const size_t bytes = part.copy(data, room, skipped);
        exchange.sent_ += bytes;
        return bytes;
      }
      skipped -= part.size();
    }
    return 0;
  }

  static size_t on_header(char* data, size_t /*one*/, size_t bytes, void* self) {
    const std::string_view line(data, bytes);
    if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
      const std::string name = lowercase(line.substr(0, colon));
      std::string& value = static_cast<Exchange*>(self)->response_.headers[name];
      const bool is_list = is_one_of(name, {"link", "ratelimit", "x-goog-hash"});
      value = (is_list && !value.empty() ? value + "," : "") + trimmed(line.substr(colon + 1));
    }
    return bytes;
  }

  static size_t on_data(char* data, size_t /*one*/, size_t bytes, void* self) {
    return static_cast<Exchange*>(self)->take({data, bytes}) ? bytes : 0;
  }

  // False to end the transfer.
  bool take(std::string_view data) {
    if (!request_.wants_body && is_success()) return false;
    if (!wants_range() || !is_success()) {
      response_.body += data;
      return std::ssize(response_.body) <= kMaxBodyBytes;
    }
    const ByteRange& range = request_.range;
    if (!has_started_) {
      has_started_ = true;
      // A server that knows no ranges sends everything.
      unwanted_ = status() == 200 ? range.offset : 0;
      if (status() == 206 &&
          !response_.header("content-range").starts_with(fmt::format("bytes {}-", range.offset))) {
        response_.failure = "the server sent another range than was asked for";
        return false;
      }
    }
    const int64_t skipped = std::min<int64_t>(unwanted_, std::ssize(data));
    const int64_t taken = std::min(std::ssize(data) - skipped, range.length - received_);
    std::memcpy(static_cast<char*>(range.target) + received_, data.data() + skipped, taken);
    unwanted_ -= skipped;
    received_ += taken;
    return skipped + taken == std::ssize(data);
  }

  const HttpRequest& request_;
  CURLM* multi_;
  CURL* easy_;
  curl_slist* headers_ = nullptr;
  HttpResponse response_;
  size_t sent_ = 0;
  bool has_started_ = false;
  int64_t unwanted_ = 0;
  int64_t received_ = 0;
};

}  // namespace

std::string HttpResponse::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

std::string HttpResponse::summary() const {
  if (status == 0) return failure;
  const Json answer = Json::parse(body.substr(0, 16 * kKiB), nullptr, /*allow_exceptions=*/false);
  const Json& error = member(answer, "error");
  for (const Json* words :
       {&member(answer, "error_description"), &member(error, "message"), &error}) {
    if (!words->is_string()) continue;
    const std::string text = words->get<std::string>().substr(0, 400);
    return fmt::format("HTTP {}: {}", status, text.substr(0, text.find_last_not_of(". \n") + 1));
  }
  return fmt::format("HTTP {}", status);
}

HttpResponse send_once(const HttpRequest& request) {
  throw_if_interrupted();
  // libcurl also speaks file:// and more, which a redirect must not reach.
  if (!origin_of(request.url).starts_with("http"))
    throw EnvironmentError(fmt::format("cannot {}: its address is not http(s).", request.action));
  std::unique_ptr<Connection> connection = pool().take();
  try {
    HttpResponse response = Exchange(request, *connection).run();
    pool().give_back(std::move(connection));
    return response;
  } catch (...) {
    pool().give_back(std::move(connection));
    throw;
  }
}

std::string url_encode(std::string_view text) {
  const std::string ended(text);
  const std::unique_ptr<char, decltype(&curl_free)> escaped(
      curl().easy_escape(nullptr, ended.c_str(), static_cast<int>(ended.size())), curl().free);
  if (!escaped) throw std::bad_alloc();
  return escaped.get();
}

std::string url_decode(std::string_view text) {
  const std::unique_ptr<char, decltype(&curl_free)> plain(
      curl().easy_unescape(nullptr, std::string(text).c_str(), 0, nullptr), curl().free);
  if (!plain) throw std::bad_alloc();
  return plain.get();
}

std::string origin_of(const std::string& url) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> parsed(curl().url(),
                                                                   curl().url_cleanup);
  if (curl().url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return "";
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    curl().url_get(parsed.get(), which, &text, CURLU_DEFAULT_PORT);
    const std::unique_ptr<char, decltype(&curl_free)> owner(text, curl().free);
    return lowercase(text == nullptr ? "" : text);
  };
  return fmt::format("{}://{}:{}", part(CURLUPART_SCHEME), part(CURLUPART_HOST),
                     part(CURLUPART_PORT));
}

std::string bearer_header(const std::string& token, std::string_view source) {
  if (std::any_of(token.begin(), token.end(), [](char c) { return c <= ' ' || c > '~'; }))
    fail("the token from {} has characters that no token has. Copy it again.", source);
  return "Authorization: Bearer " + token;
}

}  // namespace tensorferry
