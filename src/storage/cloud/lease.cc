#include "storage/cloud/lease.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <fstream>

#include "base/interrupt.h"
#include "storage/cloud/bucket_files.h"

namespace tensorferry {
namespace {

constexpr double kRenewalSeconds = 3;
constexpr int kLeaseSeconds = 15;
constexpr std::chrono::milliseconds kReleaseWait(400);

// Where process ids mean the same. Nothing if that cannot be told.
std::string this_machine() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code error;
  const std::string space = std::filesystem::read_symlink("/proc/self/ns/pid", error);
  return boot.empty() || error ? "" : boot + space;
}

bool is_known_dead(const std::string& owner) {
  const Strings words = split(owner, ' ');
  return words.size() == 3 && !words[0].empty() && words[0] == this_machine() &&
         kill(std::atoi(words[1].c_str()), 0) != 0 && errno == ESRCH;
}

}  // namespace

Lease::~Lease() {
  is_ending_ = true;
  if (renewer_.joinable()) renewer_.join();
  if (generation_.empty()) return;
  // After an interrupt this is still worth a moment, but an unreleased lease also ends by itself.
  const UninterruptedFor moment(kReleaseWait);
  try {
    delete_object(url_, generation_);
  } catch (const std::exception&) {
    // It ends by itself.
  }
}

bool Lease::acquire() {
  owner_ = fmt::format("{} {} {}", this_machine(), getpid(), unique_name());
  std::optional<BucketObject> lock = find_object(url_);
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
    } catch (const std::exception&) {
      // The run's own requests report a lasting failure.
    }
  }
}

}  // namespace tensorferry
