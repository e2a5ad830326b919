#include "storage/local/direct_writer.h"

#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "base/shape.h"

namespace tensorferry {
namespace {

// A huge page, which the disk takes as one segment.
constexpr int64_t kDirectBlockBytes = 2 * kMiB;
constexpr int64_t kLeastDirectBytes = 256 * kKiB;
// Enough requests in flight for a network disk.
constexpr int kDirectSenders = 8;

int64_t page_bytes() { return sysconf(_SC_PAGESIZE); }

}  // namespace

bool DirectWriter::suits(const Path& folder) {
  struct statfs system {};
  if (statfs(folder.c_str(), &system) != 0) return false;
  return system.f_type == EXT4_SUPER_MAGIC || system.f_type == XFS_SUPER_MAGIC ||
         system.f_type == OVERLAYFS_SUPER_MAGIC;
}

DirectWriter::DirectWriter(int64_t memory)
    : block_count_(std::max<int64_t>(memory / kDirectBlockBytes, 2)) {
  memory_.reserve(static_cast<int64_t>(block_count_) * kDirectBlockBytes);
  for (size_t i = 0; i < block_count_; ++i) free_.push_back(memory_.data() + i * kDirectBlockBytes);
}

DirectWriter::~DirectWriter() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  queued_.notify_all();
}

void DirectWriter::write(const File& file, int64_t offset, std::string_view bytes) {
  const int64_t end = offset + std::ssize(bytes);
  // While the file is being written, even a short write would wait for the disk.
  if (end - offset < kLeastDirectBytes && is_idle())
    return file.write(offset, bytes.data(), end - offset);
  for (int64_t at = offset; at < end;) {
    const int64_t lead = at % page_bytes();
    const Block block{&file, at, std::min(kDirectBlockBytes - lead, end - at), take_space()};
    std::memcpy(block.space + lead, bytes.data() + (at - offset), block.bytes);
    at += block.bytes;
    const std::lock_guard lock(mutex_);
    blocks_.push_back(block);
    if (senders_.size() < kDirectSenders) senders_.emplace_back([this] { send_blocks(); });
    queued_.notify_one();
  }
}

// Only whole pages can pass the cache. Those at the ends are shared with other ranges.
void DirectWriter::Block::send() const {
  const int64_t page = page_bytes();
  const auto place = [&](int64_t at) { return space + (at - offset / page * page); };
  const int64_t end = offset + bytes;
  const int64_t first = std::min(ceil_div(offset, page) * page, end);
  const int64_t last = std::max(end / page * page, first);
  file->write(offset, place(offset), first - offset);
  file->write(last, place(last), end - last);
  if (last > first) file->write_direct(first, place(first), last - first);
}

bool DirectWriter::is_idle() {
  const std::lock_guard lock(mutex_);
  return free_.size() == block_count_;
}

std::byte* DirectWriter::take_space() {
  std::unique_lock lock(mutex_);
  freed_.wait(lock, [this] { return !free_.empty(); });
  if (error_) std::rethrow_exception(error_);
  std::byte* space = free_.back();
  free_.pop_back();
  return space;
}

void DirectWriter::wait() {
  std::unique_lock lock(mutex_);
  freed_.wait(lock, [this] { return free_.size() == block_count_; });
  if (error_) std::rethrow_exception(error_);
}

void DirectWriter::send_blocks() {
  std::unique_lock lock(mutex_);
  while (true) {
    queued_.wait(lock, [this] { return closing_ || !blocks_.empty(); });
    if (closing_) return;
    const Block block = blocks_.front();
    blocks_.pop_front();
    lock.unlock();
    std::exception_ptr error;
    try {
      block.send();
    } catch (const std::exception&) {
      error = std::current_exception();
    }
    lock.lock();
    if (!error_) error_ = error;
    free_.push_back(block.space);
    freed_.notify_all();
  }
}

}  // namespace tensorferry
