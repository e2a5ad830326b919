#include "storage/http/throttle.h"

#include <unistd.h>

#include <algorithm>
#include <map>

#include "base/interrupt.h"

namespace tensorferry {
namespace {

// The requests that were in flight together are refused together, and count as one refusal.
constexpr std::chrono::milliseconds kBetweenCuts(250);
constexpr std::chrono::seconds kBetweenNotices(30);
// For each answer, so that the number doubles in about six round trips.
constexpr double kGrowth = 0.125;

}  // namespace

// Never destroyed, and a forked child starts with none in flight.
Throttle& Throttle::of(const std::string& origin) {
  static std::mutex mutex;
  static auto* const all = new std::map<std::pair<pid_t, std::string>, Throttle>();
  const std::lock_guard lock(mutex);
  return (*all)[{getpid(), origin}];
}

Throttle::Turn::Turn(Throttle& throttle) : throttle_(throttle) {
  std::unique_lock lock(throttle.mutex_);
  while (throttle.in_flight_ + 1 > throttle.most_in_flight_ ||
         Clock::now() < throttle.closed_until_) {
    throw_if_interrupted();
    throttle.has_room_.wait_for(lock, std::chrono::milliseconds(50));
  }
  ++throttle.in_flight_;
}

Throttle::Turn::~Turn() {
  const std::lock_guard lock(throttle_.mutex_);
  --throttle_.in_flight_;
  throttle_.has_room_.notify_one();
}

void Throttle::speed_up() {
  const std::lock_guard lock(mutex_);
  most_in_flight_ += kGrowth;
}

bool Throttle::slow_down(double seconds) {
  const std::lock_guard lock(mutex_);
  const Clock::time_point now = Clock::now();
  const std::chrono::milliseconds pause(static_cast<int64_t>(seconds * 1000));
  closed_until_ = std::max(closed_until_, now + pause);
  if (now >= next_cut_) {
    most_in_flight_ = std::max(std::min<double>(most_in_flight_, in_flight_ + 1) / 2, 1.0);
    next_cut_ = now + kBetweenCuts;
  }
  if (now < next_notice_) return false;
  next_notice_ = now + kBetweenNotices;
  return true;
}

}  // namespace tensorferry
