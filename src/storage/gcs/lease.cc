#include "storage/gcs/lease.h"

#include <chrono>

#include "base/interrupt.h"
#include "storage/gcs/bucket_rules.h"

namespace tensorferry {
namespace {

// An unreleased lease ends by itself, so releasing it is worth only so long.
constexpr std::chrono::milliseconds kReleaseWait(400);
constexpr std::chrono::seconds kCalmReleaseWait(kLeaseSeconds);

bool is_interrupted() {
  try {
    throw_if_interrupted();
    return false;
  } catch (const Interrupted&) {
    return true;
  }
}

}  // namespace

Lease::~Lease() {
  is_ending_ = true;
  if (renewer_.joinable()) renewer_.join();
  if (generation_.empty()) return;
  const UninterruptedFor moment(is_interrupted() ? kReleaseWait : kCalmReleaseWait);
  const std::atomic<bool>* const outer = std::exchange(thread_interrupt_flag(), &is_ending_);
  try {
    delete_object(url_, generation_);
  } catch (const std::exception&) {
    // It ends by itself.
  }
  thread_interrupt_flag() = outer;
}

bool Lease::acquire() {
  owner_ = new_holder();
  std::optional<BucketObject> lock = find_object(url_);
  if (lock) require_removable(*lock);
  if (lock && !is_known_dead(read_text(*lock))) {
    const std::string first = lock->generation;
    for (int second = 0; lock && second < kLeaseSeconds; ++second) {
      sleep_unless_interrupted(1);
      lock = find_object(url_);
      if (lock && lock->generation != first) return false;
    }
  }
  if (!claim(lock ? lock->generation : "0")) return false;
  renewer_ = std::thread([this] { renew(); });
  return true;
}

bool Lease::claim(const std::string& generation) {
  std::optional<BucketObject> lock = replace_text(url_, owner_, generation);
  // A write whose answer was lost is refused when it is repeated.
  if (!lock) {
    lock = find_object(url_);
    if (lock && read_text(*lock) != owner_) lock.reset();
  }
  if (lock) require_removable(*lock);
  generation_ = lock ? lock->generation : "";
  return lock.has_value();
}

bool Lease::is_held() {
  const std::lock_guard guard(mutex_);
  const std::optional<BucketObject> lock = find_object(url_);
  const bool is_ours = lock && (lock->generation == generation_ || read_text(*lock) == owner_);
  generation_ = is_ours ? lock->generation : "";
  return is_ours;
}

void Lease::require_renewed() const {
  if (is_refused_) std::rethrow_exception(refusal_);
}

void Lease::renew() {
  thread_interrupt_flag() = &is_ending_;
  while (true) {
    try {
      sleep_unless_interrupted(kRenewalSeconds);
      // A renewal that is left halfway would leave the generation unknown.
      const UninterruptedFor moment(kReleaseWait);
      const std::lock_guard guard(mutex_);
      if (generation_.empty() || !claim(generation_)) return;
    } catch (const Interrupted&) {
      return;
    } catch (const RefusalError&) {
      refusal_ = std::current_exception();
      is_refused_ = true;
      return;
    } catch (const std::exception&) {
      // The run's own requests report a lasting failure.
    }
  }
}

}  // namespace tensorferry
