#pragma once

#include <atomic>
#include <exception>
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
  // Fails if the bucket has refused a renewal, as it would then refuse the commit.
  void require_renewed() const;

 private:
  bool claim(const std::string& generation);
  void renew();

  std::string url_;
  std::string owner_;
  std::mutex mutex_;
  std::string generation_;  // Empty unless it is ours.
  std::atomic<bool> is_ending_ = false;
  std::exception_ptr refusal_;
  std::atomic<bool> is_refused_ = false;
  std::thread renewer_;
};

}  // namespace tensorferry
