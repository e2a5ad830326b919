// When a request is sent again, and when it is given up.

#include <algorithm>
#include <chrono>
#include <random>

#include "base/environment.h"
#include "base/error.h"
#include "base/interrupt.h"
#include "base/notice.h"
#include "base/units.h"
#include "storage/http/http.h"
#include "storage/http/throttle.h"

namespace tensorferry {
namespace {

constexpr const char* kAttemptsVariable = "TENSORFERRY_HTTP_ATTEMPTS";
constexpr const char* kPatienceVariable = "TENSORFERRY_THROTTLE_SECONDS";
constexpr int kDefaultAttempts = 8;
// A bucket scales up over minutes, and the Hub counts requests in windows of five.
constexpr int kDefaultPatience = 600;
constexpr int kUnknownHostAttempts = 3;
constexpr double kFirstPause = 0.25;
constexpr double kLongestPause = 32;

int count_from(const char* variable, int least, int otherwise) {
  const std::string text = first_variable({variable});
  if (text.empty()) return otherwise;
  if (!is_digits(text) || text.size() > 6 || std::stoi(text) < least)
    fail("{} must be a whole number of at least {}, not '{}'.", variable, least, text);
  return std::stoi(text);
}

// Whoever limits the attempts wants a quick end.
int seconds_of_patience() {
  return count_from(kPatienceVariable, 0,
                    first_variable({kAttemptsVariable}).empty() ? kDefaultPatience : 0);
}

// RateLimit lists quotas, as in `"resolvers";r=0;t=55`. Only those that are used up count.
double seconds_asked(const HttpResponse& response) {
  double seconds = std::atof(response.header("retry-after").c_str());
  for (const std::string& quota : split(replace_all(response.header("ratelimit"), " ", ""), ',')) {
    const Strings members = split(quota, ';');
    if (!is_one_of("r=0", members)) continue;
    for (const std::string& member : members) {
      if (member.starts_with("t=")) seconds = std::max(seconds, std::atof(member.c_str() + 2));
    }
  }
  return seconds > 0 ? seconds : 0;
}

HttpResponse send_in_turn(const HttpRequest& request, Throttle& throttle) {
  const Throttle::Turn turn(throttle);
  return send_once(request);
}

std::string remedy_for(const HttpResponse& response) {
  if (response.is_untrusted) {
    return "If a proxy signs your connections, or this system has no CA certificates, set "
           "CURL_CA_BUNDLE to a PEM file of the certificates to trust.";
  }
  if (response.status != 429) return "Check the network, and run it again.";
  return fmt::format("It limits the rate of requests. Run it again later, or raise {}.",
                     kPatienceVariable);
}

[[noreturn]] void give_up(const HttpRequest& request, const HttpResponse& response, int attempts) {
  throw EnvironmentError(fmt::format("cannot {}: {} from {}, after {}. {}", request.action,
                                     response.summary(), origin_of(request.url),
                                     count_of(attempts, "attempt"), remedy_for(response)));
}

}  // namespace

HttpResponse send(const HttpRequest& request) {
  using Clock = std::chrono::steady_clock;
  const std::string origin = origin_of(request.url);
  Throttle& throttle = Throttle::of(origin);
  const Clock::time_point start = Clock::now();
  int faults = 0;
  for (int attempt = 1;; ++attempt) {
    HttpResponse response = send_in_turn(request, throttle);
    const int status = response.status;
    if (status != 0 && status != 408 && status != 429 && status < 500) {
      throttle.speed_up();
      return response;
    }
    const bool is_throttled = (status == 429 || status == 503) && !request.is_link_local;
    const double waited = std::chrono::duration<double>(Clock::now() - start).count();
    const double left = is_throttled ? seconds_of_patience() - waited : 0;
    faults += is_throttled ? 0 : 1;
    if ((is_throttled ? left <= 0 && attempt >= most_attempts() : faults >= most_attempts()) ||
        (response.is_unknown_host && faults >= kUnknownHostAttempts) || response.is_untrusted)
      give_up(request, response, attempt);

    const double asked = std::min(seconds_asked(response), std::max(left, 2 * kLongestPause));
    if (is_throttled && throttle.slow_down(asked) && left > 0) {
      give_notice(fmt::format("{} is busy ({}). Slowing down, and waiting up to {} for it.", origin,
                              response.summary(), format_seconds(left)));
    }
    sleep_unless_interrupted(std::max(asked, pause_after(attempt)));
  }
}

int most_attempts() { return count_from(kAttemptsVariable, 1, kDefaultAttempts); }

double pause_after(int attempt) {
  thread_local std::minstd_rand random(std::random_device{}());
  return std::min(kLongestPause, kFirstPause * (1 << std::min(attempt - 1, 20))) *
         std::uniform_real_distribution(0.5, 1.0)(random);
}

}  // namespace tensorferry
