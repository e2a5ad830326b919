#include "rollout/buffer_pool.h"

#include <algorithm>

namespace tensorferry {

std::shared_ptr<BufferPool> BufferPool::create(int64_t limit) {
  return std::shared_ptr<BufferPool>(new BufferPool(limit));
}

std::shared_ptr<std::byte> BufferPool::take(int64_t bytes) {
  const std::lock_guard lock(mutex_);
  const auto found = std::find_if(idle_.rbegin(), idle_.rend(),
                                  [&](const Idle& idle) { return idle.bytes == bytes; });
  std::shared_ptr<Buffer> buffer;
  if (found == idle_.rend()) {
    make_room(bytes);
    buffer = std::make_shared<Buffer>();
  } else {
    buffer = found->buffer;
    idle_.erase(std::next(found).base());
    idle_bytes_ -= bytes;
  }
  return {buffer->reserve(bytes), [pool = weak_from_this(), buffer, bytes](std::byte* /*data*/) {
            if (const auto alive = pool.lock()) alive->give_back({bytes, buffer});
          }};
}

void BufferPool::give_back(Idle idle) {
  const std::lock_guard lock(mutex_);
  make_room(idle.bytes);
  idle_bytes_ += idle.bytes;
  idle_.push_back(std::move(idle));
}

void BufferPool::make_room(int64_t bytes) {
  while (!idle_.empty() && idle_bytes_ + bytes > limit_) {
    idle_bytes_ -= idle_.front().bytes;
    idle_.pop_front();
  }
}

}  // namespace tensorferry
