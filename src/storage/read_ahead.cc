#include "storage/read_ahead.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <utility>

#include "base/interrupt.h"
#include "base/threads.h"
#include "base/units.h"

namespace tensorferry {
namespace {

// Each reader may have one of the smallest, whatever the budget.
constexpr int64_t kSmallestBlock = kMiB;
constexpr int64_t kLargestBlock = 4 * kMiB;
constexpr int64_t kMaxBlocks = 16;
// Ranges that are this close go in one request.
constexpr int64_t kBridgedGap = 4 * kKiB;
constexpr int kPrefetchThreads = 32;

std::atomic<int64_t> budget = read_ahead_bytes(kGiB);
std::atomic<int64_t> held_bytes = 0;
std::atomic<int64_t> readers = 0;

thread_local const Prefetch* innermost = nullptr;

std::pair<const RemoteFile*, int64_t> position_of(const Extent& extent) {
  return {extent.blob->remote.get(), extent.offset};
}

bool lies_before(const Extent& a, const Extent& b) { return position_of(a) < position_of(b); }

}  // namespace

void set_read_ahead_budget(int64_t memory) { budget = read_ahead_bytes(memory); }

struct ReadAhead::Block {
  Block(const Extent& extent, int64_t first, int64_t bytes) : offset(first), length(bytes) {
    std::byte* data = memory.reserve(length);
    arrival = std::async(std::launch::async, [this, data, range = extent.part(offset, length)] {
      thread_interrupt_flag() = &is_unwanted;
      range.blob->remote->read(range.offset, data, range.length);
    });
    held_bytes += length;
  }
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block() {
    is_unwanted = true;
    held_bytes -= length;
  }

  const std::byte* wait() {
    using std::chrono_literals::operator""ms;
    while (arrival.wait_for(50ms) != std::future_status::ready) throw_if_interrupted();
    arrival.get();
    return memory.data();
  }

  int64_t offset;
  int64_t length;
  Buffer memory;
  std::atomic<bool> is_unwanted = false;
  std::shared_future<void> arrival;  // Last, so that the thread ends before the rest goes.
};

ReadAhead::ReadAhead(Extent extent) : extent_(std::move(extent)) { ++readers; }

ReadAhead::~ReadAhead() {
  for (const auto& block : blocks_) block->is_unwanted = true;
  --readers;
}

void ReadAhead::request_more() {
  const int64_t share = budget / readers;
  const int64_t size = std::clamp(share / 2, kSmallestBlock, kLargestBlock);
  while (requested_ < extent_.length) {
    const bool has_room = held_bytes + size <= budget;
    if (!blocks_.empty() &&
        (!has_room || std::ssize(blocks_) >= std::min(share / size, kMaxBlocks)))
      return;
    const int64_t bytes = std::min(has_room ? size : kSmallestBlock, extent_.length - requested_);
    blocks_.push_back(std::make_unique<Block>(extent_, requested_, bytes));
    requested_ += bytes;
  }
}

void ReadAhead::read(int64_t offset, std::byte* data, int64_t bytes) {
  for (const int64_t end = offset + bytes; offset < end;) {
    while (!blocks_.empty() &&
           (offset < blocks_[0]->offset || offset >= blocks_[0]->offset + blocks_[0]->length)) {
      blocks_.pop_front();
    }
    if (blocks_.empty()) requested_ = offset;
    request_more();
    Block& block = *blocks_.front();
    const int64_t taken = std::min(end, block.offset + block.length) - offset;
    std::memcpy(data, block.wait() + (offset - block.offset), taken);
    data += taken;
    offset += taken;
  }
}

Prefetch::Prefetch(std::vector<Extent> extents) : outer_(innermost) {
  std::erase_if(extents, [](const Extent& extent) {
    return !extent.is_remote() || extent.offset + extent.length > extent.blob->remote->size();
  });
  // A single one is as well read straight to its place.
  if (extents.size() == 1) extents.clear();
  std::sort(extents.begin(), extents.end(), lies_before);
  for (const Extent& extent : extents) {
    Extent* last = ranges_.empty() ? nullptr : &ranges_.back();
    if (last != nullptr && last->blob->remote == extent.blob->remote &&
        extent.offset <= last->offset + last->length + kBridgedGap) {
      last->length = std::max(last->length, extent.offset + extent.length - last->offset);
    } else {
      ranges_.push_back(extent);
    }
  }
  int64_t bytes = 0;
  for (const Extent& range : ranges_) places_.push_back(std::exchange(bytes, bytes + range.length));
  if (bytes > 0) {
    std::byte* data = memory_.reserve(bytes);
    parallel_for(kPrefetchThreads, std::ssize(ranges_), [&](int64_t i, int) {
      ranges_[i].blob->remote->read(ranges_[i].offset, data + places_[i], ranges_[i].length);
    });
  }
  innermost = this;
}

Prefetch::~Prefetch() { innermost = outer_; }

bool Prefetch::serve(const Extent& wanted, void* data) {
  for (const Prefetch* held = innermost; held != nullptr; held = held->outer_) {
    const std::vector<Extent>& ranges = held->ranges_;
    const auto after = std::upper_bound(ranges.begin(), ranges.end(), wanted, lies_before);
    if (after == ranges.begin()) continue;
    const Extent& range = after[-1];
    const int64_t skipped = wanted.offset - range.offset;
    if (range.blob->remote != wanted.blob->remote || skipped + wanted.length > range.length)
      continue;
    std::memcpy(data, held->memory_.data() + held->places_[after - ranges.begin() - 1] + skipped,
                wanted.length);
    return true;
  }
  return false;
}

}  // namespace tensorferry
