#include "storage/gcs/uploads.h"

#include <chrono>
#include <memory>
#include <utility>

#include "base/buffer.h"
#include "base/interrupt.h"
#include "base/units.h"

namespace tensorferry {
namespace {

// Smaller pieces are whole tensors, which any thread can take.
constexpr int64_t kLeastCopiedBytes = kMiB;

}  // namespace

void Uploads::start(const std::string& url, const Spans& spans, const Piece& piece, Done done) {
  const int64_t bytes = piece.size();
  std::unique_lock lock(mutex_);
  collect_finished();
  if (failure_) std::rethrow_exception(failure_);
  const bool is_copied = bytes >= kLeastCopiedBytes && bytes <= room_;
  if (is_copied) room_ -= bytes;
  lock.unlock();

  if (!is_copied) {
    std::vector<std::string_view> parts;
    for (const Span& span : spans) parts.push_back(span.bytes);
    BucketObject object = upload_object(url, parts, piece.crc);
    lock.lock();
    return done(std::move(object));
  }
  const auto memory = std::make_shared<Buffer>();
  char* next = reinterpret_cast<char*>(memory->reserve(bytes));
  const std::string_view copy(next, bytes);
  for (const Span& span : spans) next += span.bytes.copy(next, span.bytes.size());
  auto object = std::async(std::launch::async, [this, url, memory, copy, crc = piece.crc] {
    thread_interrupt_flag() = &is_abandoned_;
    return upload_object(url, {copy}, crc);
  });
  lock.lock();
  pending_.push_back({bytes, std::move(done), std::move(object)});
}

void Uploads::collect_finished() {
  pending_.remove_if([&](Pending& upload) {
    if (upload.object.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return false;
    room_ += upload.bytes;
    try {
      upload.done(upload.object.get());
    } catch (const std::exception&) {
      if (!failure_) failure_ = std::current_exception();
    }
    return true;
  });
}

void Uploads::wait() {
  const std::lock_guard lock(mutex_);
  for (; !pending_.empty(); collect_finished()) {
    throw_if_interrupted();
    pending_.front().object.wait_for(std::chrono::milliseconds(50));
  }
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

}  // namespace tensorferry
