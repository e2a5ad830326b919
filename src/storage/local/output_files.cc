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

void OutputFiles::written(const File& file, int64_t offset, int64_t bytes) {
  if (bytes < 64 * kKiB) return;
  {
    const std::lock_guard lock(mutex_);
    ranges_.push_back({&file, offset, bytes});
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
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [this] { return closing_ || !ranges_.empty(); });
    if (closing_) return;
    const Range range = ranges_.front();
    ranges_.pop_front();
    lock.unlock();
    range.file->start_flush(range.offset, range.bytes);
    lock.lock();
  }
}

}  // namespace tensorferry
