#include "storage/gcs/google_credentials.h"

#include <algorithm>
#include <chrono>
#include <fstream>
#include <memory>
#include <mutex>

#include "base/crypto.h"
#include "base/environment.h"
#include "base/json.h"
#include "base/notice.h"
#include "storage/file.h"
#include "storage/http/http.h"
#include "subprocess/process.h"

namespace tensorferry {
namespace {

// Not the steady one, which stands still while a machine is suspended.
using Clock = std::chrono::system_clock;

constexpr const char* kTokenEndpoint = "https://oauth2.googleapis.com/token";
constexpr const char* kScope = "https://www.googleapis.com/auth/devstorage.read_write";
constexpr const char* kLogin =
    "Run `gcloud auth application-default login`, or set "
    "GOOGLE_APPLICATION_CREDENTIALS to a service account's key.";
constexpr int64_t kAssertionSeconds = 3600;
constexpr double kRenewalMarginSeconds = 240;
constexpr const char* kTokenVariable = "TENSORFERRY_GCS_TOKEN";
constexpr const char* kCommandVariable = "TENSORFERRY_GCS_TOKEN_COMMAND";
// A command does not say how long its token lasts.
constexpr std::chrono::minutes kCommandTokenLife(5);
constexpr int kAttemptsOffGoogle = 3;

bool is_emulated() { return !first_variable({"STORAGE_EMULATOR_HOST"}).empty(); }

std::string with_scheme(const std::string& host) {
  const std::string url = contains(host, "://") ? host : "http://" + host;
  return url.substr(0, url.find_last_not_of('/') + 1);
}

std::string base64url(std::string_view bytes) {
  return replace_all(replace_all(replace_all(base64(bytes), "+", "-"), "/", "_"), "=", "");
}

// The parser's own message would quote the secret at which it stopped.
Json parse_secret(const std::string& text, const std::string& origin) {
  try {
    return parse_json_object(text, origin);
  } catch (const InputError&) {
    fail("{} is not the JSON of Google credentials. {}", origin, kLogin);
  }
}

HttpRequest metadata_request(const std::string& what) {
  const std::string host = first_variable({"GCE_METADATA_HOST", "GCE_METADATA_ROOT"});
  return {.action = "get credentials from the metadata server",
          .url = with_scheme(host.empty() ? "metadata.google.internal" : host) +
                 "/computeMetadata/v1/instance/service-accounts/default/" + what,
          .headers = {"Metadata-Flavor: Google"},
          .is_link_local = true};
}

bool is_googles_machine() {
  std::string product;
  std::ifstream("/sys/class/dmi/id/product_name") >> product;
  return product == "Google";
}

class Credentials {
 public:
  Credentials() {
    if (!take_given_token() && !read_key_file()) ask_metadata_server();
  }

  Strings headers() {
    if (kind_ == Kind::kAnonymous) return {};
    if (kind_ != Kind::kToken && Clock::now() >= renew_at_)
      kind_ == Kind::kCommand ? run_command() : accept(request_token());
    Strings lines = {authorization_};
    std::string project = first_variable({kQuotaProjectVariable});
    if (project.empty()) project = field("quota_project_id", false);
    // The colon of a project in a domain stays.
    if (!project.empty())
      lines.push_back("X-Goog-User-Project: " + replace_all(url_encode(project), "%3A", ":"));
    return lines;
  }

  bool discard(const Strings& used) {
    if (!used.empty() && used[0] == authorization_) renew_at_ = {};
    return !used.empty() && kind_ != Kind::kToken;
  }

  std::string identity() const {
    if (kind_ == Kind::kAnonymous) return fmt::format("an anonymous caller ({})", why_anonymous_);
    if (kind_ == Kind::kToken)
      return fmt::format("the token in {}, which may have expired,", kTokenVariable);
    if (kind_ == Kind::kCommand) return fmt::format("the token from {}", kCommandVariable);
    if (kind_ == Kind::kServiceAccount) return "the service account " + field("client_email");
    if (kind_ == Kind::kUser) {
      const std::string account = field("account", false);
      return fmt::format("the gcloud user {}in {}", account.empty() ? "" : account + " ", file_);
    }
    const HttpResponse email = send_once(metadata_request("email"));
    return "this machine's service account" + (email.ok() ? " " + trimmed(email.body) : "");
  }

 private:
  enum class Kind : uint8_t { kAnonymous, kServiceAccount, kUser, kMachine, kToken, kCommand };

  bool take_given_token() {
    if (const std::string token = trimmed(first_variable({kTokenVariable})); !token.empty()) {
      kind_ = Kind::kToken;
      authorization_ = bearer_header(token, kTokenVariable);
    } else if (!first_variable({kCommandVariable}).empty()) {
      kind_ = Kind::kCommand;
    }
    return kind_ != Kind::kAnonymous;
  }

  // Neither the command nor what it printed is quoted, since either may hold a secret.
  void run_command() {
    const ProcessOutcome outcome =
        run_process({"/bin/sh", "-c", first_variable({kCommandVariable})}, "");
    const std::string token = trimmed(outcome.output);
    if (!outcome.succeeded || token.empty()) {
      throw EnvironmentError(fmt::format("the command in {} {}. Run it by hand to see why.",
                                         kCommandVariable,
                                         outcome.succeeded ? "printed no token" : "failed"));
    }
    authorization_ = bearer_header(token, kCommandVariable);
    renew_at_ = Clock::now() + kCommandTokenLife;
  }

  bool read_key_file() {
    file_ = first_variable({"GOOGLE_APPLICATION_CREDENTIALS"});
    if (!file_.empty() && (is_remote(file_) || !is_present(file_)))
      fail("GOOGLE_APPLICATION_CREDENTIALS names no local file. Correct it, or unset it.");
    if (file_.empty()) {
      const std::string folder = first_variable({"CLOUDSDK_CONFIG"});
      file_ = (folder.empty() ? first_variable({"HOME"}) + "/.config/gcloud" : folder) +
              "/application_default_credentials.json";
      if (is_remote(file_) || !is_file(file_)) return false;
    }
    key_ = parse_secret(read_file(file_), file_);
    // An emulator is given no real token.
    if (is_emulated() && origin_of(token_endpoint()).ends_with(".googleapis.com:443")) return false;
    const std::string type = field("type");
    if (type != "service_account" && type != "authorized_user") {
      fail(
          "{} holds credentials of type {}, for which a command must fetch the token. Set "
          "{}='gcloud auth application-default print-access-token'.",
          file_, type, kCommandVariable);
    }
    kind_ = type == "service_account" ? Kind::kServiceAccount : Kind::kUser;
    return true;
  }

  void ask_metadata_server() {
    key_ = Json::object();
    const bool is_named = !first_variable({"GCE_METADATA_HOST", "GCE_METADATA_ROOT"}).empty();
    if (!is_named && (is_emulated() || lowercase(first_variable({"NO_GCE_CHECK"})) == "true"))
      return;
    // A pod's server comes up some seconds after the pod. Elsewhere its name is seldom known.
    const bool is_expected = is_named || is_googles_machine();
    const int attempts = is_expected ? most_attempts() : kAttemptsOffGoogle;
    HttpResponse response = send_once(metadata_request("token"));
    for (int attempt = 1; response.status == 0 && attempt < attempts; ++attempt) {
      if (!is_expected && response.is_unknown_host) break;
      if (attempt == kAttemptsOffGoogle) give_notice("waiting for the metadata server.");
      sleep_unless_interrupted(pause_after(attempt));
      response = send_once(metadata_request("token"));
    }
    if (response.status == 0 && is_expected) {
      why_anonymous_ = "the metadata server did not answer: " + response.failure;
      give_notice(fmt::format("going on as {}.", identity()));
    }
    if (response.status == 429 || response.status >= 500)
      response = send(metadata_request("token"));
    if (!response.ok()) return;
    kind_ = Kind::kMachine;
    accept(response);
  }

  std::string field(const std::string& name, bool is_required = true) const {
    const Json& value = member(key_, name);
    if (!value.is_string() && is_required) fail("{} lacks {}. {}", file_, name, kLogin);
    return value.is_string() ? value.get<std::string>() : "";
  }

  std::string token_endpoint() const {
    const std::string own = field("token_uri", false);
    return own.empty() ? kTokenEndpoint : own;
  }

  std::string assertion() const {
    const int64_t now = Clock::to_time_t(Clock::now());
    const Json header = {{"alg", "RS256"}, {"typ", "JWT"}, {"kid", field("private_key_id", false)}};
    const Json claims = {{"iss", field("client_email")},
                         {"scope", kScope},
                         {"aud", token_endpoint()},
                         {"iat", now},
                         {"exp", now + kAssertionSeconds}};
    const std::string text = base64url(header.dump()) + "." + base64url(claims.dump());
    const std::string signature = sign_rs256(text, field("private_key"));
    if (signature.empty()) fail("the private_key in {} is not an RSA key. {}", file_, kLogin);
    return text + "." + base64url(signature);
  }

  HttpResponse request_token() const {
    if (kind_ == Kind::kMachine) return send(metadata_request("token"));
    std::string form;
    if (kind_ == Kind::kServiceAccount) {
      form = "grant_type=" + url_encode("urn:ietf:params:oauth:grant-type:jwt-bearer") +
             "&assertion=" + assertion();
    } else {
      form = "grant_type=refresh_token";
      for (const char* name : {"client_id", "client_secret", "refresh_token"})
        form += fmt::format("&{}={}", name, url_encode(field(name)));
    }
    return send({.action = "get a token for " + identity(),
                 .url = token_endpoint(),
                 .method = "POST",
                 .headers = {"Content-Type: application/x-www-form-urlencoded"},
                 .body = {form}});
  }

  void accept(const HttpResponse& response) {
    const Json answer = Json::parse(response.body, nullptr, /*allow_exceptions=*/false);
    const Json& token = member(answer, "access_token");
    if (!response.ok() || !token.is_string()) {
      throw EnvironmentError(fmt::format("Google gave no token for {} ({}). {}", identity(),
                                         response.summary(), kLogin));
    }
    authorization_ = bearer_header(token, "Google");
    const Json& expiry = member(answer, "expires_in");
    const double life = expiry.is_number() ? std::clamp(expiry.get<double>(), 0.0, 1e6) : 600;
    const std::chrono::duration<double> good(life - std::min(kRenewalMarginSeconds, life / 2));
    renew_at_ = Clock::now() + std::chrono::duration_cast<Clock::duration>(good);
  }

  Kind kind_ = Kind::kAnonymous;
  std::string file_;
  Json key_ = Json::object();
  std::string why_anonymous_ = "no credentials were found";
  std::string authorization_;
  Clock::time_point renew_at_;
};

std::mutex credentials_mutex;
std::unique_ptr<Credentials> found_credentials;

Credentials& credentials() {
  if (!found_credentials) found_credentials = std::make_unique<Credentials>();
  return *found_credentials;
}

}  // namespace

std::string storage_endpoint() {
  return is_emulated() ? with_scheme(first_variable({"STORAGE_EMULATOR_HOST"}))
                       : "https://storage.googleapis.com";
}

Strings authorization_headers() {
  const std::lock_guard lock(credentials_mutex);
  return credentials().headers();
}

bool discard_token(const Strings& used) {
  const std::lock_guard lock(credentials_mutex);
  return credentials().discard(used);
}

std::string google_identity() {
  const std::lock_guard lock(credentials_mutex);
  return credentials().identity();
}

void forget_credentials() {
  const std::lock_guard lock(credentials_mutex);
  found_credentials.reset();
}

}  // namespace tensorferry
