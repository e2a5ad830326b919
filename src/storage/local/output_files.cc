#include "storage/local/output_files.h"

#include "base/units.h"

namespace tensorferry {

OutputFiles::OutputFiles() : sender_([this] { send_ranges(); }) {}

OutputFiles::~OutputFiles() { stop_sending(); }

void OutputFiles::stop_sending() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  changed_.notify_one();
  if (sender_.joinable()) sender_.join();
}

const File& OutputFiles::adopt(File file) { return files_.emplace_back(std::move(file)); }

void OutputFiles::written(const Range& range) {
  if (range.bytes < 64 * kKiB) return;
  {
    const std::lock_guard lock(mutex_);
    ranges_.push_back(range);
  }
  changed_.notify_one();
}

void OutputFiles::flush() {
  stop_sending();
  for (; !files_.empty(); files_.pop_front()) {
    files_.front().flush();
    files_.front().close();
  }
}

void OutputFiles::send_ranges() {
  // By the time that this much more has been sent, a range has arrived.
  constexpr int64_t kBytesUnderWay = 256 * kMiB;
  std::deque<Range> sent;
  int64_t sent_bytes = 0;
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [this] { return closing_ || !ranges_.empty(); });
    if (closing_) return;
    const Range range = ranges_.front();
    ranges_.pop_front();
    lock.unlock();
    range.file->start_flush(range.offset, range.bytes);
    if (range.leaves_cache) {
      sent.push_back(range);
      sent_bytes += range.bytes;
    }
    for (; sent_bytes > kBytesUnderWay; sent.pop_front()) {
      sent.front().file->drop_cache_within(sent.front().offset, sent.front().bytes);
      sent_bytes -= sent.front().bytes;
    }
    lock.lock();
  }
}

}  // namespace tensorferry
