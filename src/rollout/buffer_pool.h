#pragma once

#include <deque>
#include <memory>
#include <mutex>

#include "base/buffer.h"

namespace tensorferry {

// Memory for tensors that are handed out. Fresh pages cost as much as the copy into them, so what
// comes back is used again. Safe on any thread.
class BufferPool : public std::enable_shared_from_this<BufferPool> {
 public:
  // Keeps idle buffers of at most `limit` bytes together, or else a single one.
  static std::shared_ptr<BufferPool> create(int64_t limit);

  // Returns to the pool when the last owner lets go.
  std::shared_ptr<std::byte> take(int64_t bytes);

 private:
  struct Idle {
    int64_t bytes = 0;
    std::shared_ptr<Buffer> buffer;
  };

  explicit BufferPool(int64_t limit) : limit_(limit) {}
  void give_back(Idle idle);
  void make_room(int64_t bytes);

  int64_t limit_;
  std::mutex mutex_;
  std::deque<Idle> idle_;  // Oldest first.
  int64_t idle_bytes_ = 0;
};

}  // namespace tensorferry
