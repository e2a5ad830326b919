#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <string>

namespace tensorferry {

// How many requests one server is sent at once. That is halved when the server says it has too
// many, and grows again with each answer. Safe on any thread.
class Throttle {
 public:
  // Shared by all of this process's requests to the origin.
  static Throttle& of(const std::string& origin);

  // One request in flight. Making one waits until the server may have it.
  class Turn {
   public:
    explicit Turn(Throttle& throttle);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();

   private:
    Throttle& throttle_;
  };

  void speed_up();
  // Nothing is sent for `seconds`. Returns whether it is time to tell the user again.
  bool slow_down(double seconds);

 private:
  using Clock = std::chrono::steady_clock;

  std::mutex mutex_;
  std::condition_variable has_room_;
  int in_flight_ = 0;
  double most_in_flight_ = 1e9;
  Clock::time_point closed_until_;
  Clock::time_point next_cut_;
  Clock::time_point next_notice_;
};

}  // namespace tensorferry
