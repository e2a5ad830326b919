#pragma once

#include <atomic>
#include <deque>
#include <future>

#include "base/buffer.h"
#include "storage/extent.h"

// Two ways to have many requests in flight for one thread, which hides the network's delay.
namespace tensorferry {

// The share of a memory budget that all ReadAheads together may hold.
constexpr int64_t read_ahead_bytes(int64_t memory) { return memory / 8; }
void set_read_ahead_budget(int64_t memory);

// Reads a remote extent from front to back, with the ranges after this one already on their way.
class ReadAhead {
 public:
  explicit ReadAhead(Extent extent);
  ReadAhead(const ReadAhead&) = delete;
  ReadAhead& operator=(const ReadAhead&) = delete;
  ~ReadAhead();

  void read(int64_t offset, std::byte* data, int64_t bytes);

 private:
  struct Block;

  void request_more();

  Extent extent_;
  int64_t requested_ = 0;
  std::deque<std::unique_ptr<Block>> blocks_;
};

// Fetches remote extents all at once. While it lives, it serves this thread's reads of them.
class Prefetch {
 public:
  explicit Prefetch(std::vector<Extent> extents);
  Prefetch(const Prefetch&) = delete;
  Prefetch& operator=(const Prefetch&) = delete;
  ~Prefetch();

  // False if the thread has not fetched all of it.
  static bool serve(const Extent& wanted, void* data);

 private:
  std::vector<Extent> ranges_;  // By file, then offset.
  std::vector<int64_t> places_;
  Buffer memory_;
  const Prefetch* outer_;
};

}  // namespace tensorferry
