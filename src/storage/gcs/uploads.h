#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <list>
#include <mutex>

#include "storage/gcs/bucket.h"
#include "storage/piece.h"

namespace tensorferry {

// Uploads from any thread. While there is room, the bytes are copied and the caller goes on, so a
// chunk that one thread must decode alone does not wait for each of its pieces to arrive.
class Uploads {
 public:
  // Called on the thread of some `start` or `wait`, one call at a time.
  using Done = std::function<void(BucketObject)>;

  Uploads() = default;
  Uploads(const Uploads&) = delete;
  Uploads& operator=(const Uploads&) = delete;
  ~Uploads() { is_abandoned_ = true; }

  void allow(int64_t bytes) { room_ = bytes; }
  // May fail for an earlier upload.
  void start(const std::string& url, const Spans& spans, const Piece& piece, Done done);
  // For all of them, and then fails for the first that did.
  void wait();

 private:
  struct Pending {
    int64_t bytes = 0;
    Done done;
    std::future<BucketObject> object;
  };

  void collect_finished();

  std::mutex mutex_;
  int64_t room_ = 0;
  std::exception_ptr failure_;
  std::atomic<bool> is_abandoned_ = false;
  std::list<Pending> pending_;
};

}  // namespace tensorferry
