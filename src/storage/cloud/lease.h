#pragma once

#include <atomic>
#include <mutex>
#include <string>
#include <thread>

namespace tensorferry {

// A lock in a bucket. Its holder may die unseen, so it lasts only while it is renewed.
class Lease {
 public:
  explicit Lease(std::string url) : url_(std::move(url)) {}
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease();

  // False if another process holds it. Finding that out may take a lease's length.
  bool acquire();
  // Asks the bucket. False if this process stalled for so long that another took over.
  bool is_held();

 private:
  bool claim(const std::string& generation);
  void renew();

  std::string url_;
  std::string owner_;
  std::mutex mutex_;
  std::string generation_;  // Empty unless it is ours.
  std::atomic<bool> is_ending_ = false;
  std::thread renewer_;
};

}  // namespace tensorferry
