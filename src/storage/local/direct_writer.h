#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "base/buffer.h"
#include "storage/file.h"

namespace tensorferry {

// Writes past the page cache, on threads of its own. Filling new pages of the cache takes more of
// a core than converting does, and pushes the source out.
class DirectWriter {
 public:
  // Whether writes in this folder reach a disk, and are not each a trip to a server.
  static bool suits(const Path& folder);

  // `memory` holds what waits for the disk.
  explicit DirectWriter(int64_t memory);
  ~DirectWriter();

  // Safe on any thread, for ranges that do not overlap. An earlier write's failure may be thrown.
  void write(const File& file, int64_t offset, std::string_view bytes);
  // Returns once everything is written.
  void wait();

 private:
  struct Block {
    const File* file;
    int64_t offset;
    int64_t bytes;
    std::byte* space;  // Starts where the first page does.

    void send() const;
  };

  bool is_idle();
  std::byte* take_space();
  void send_blocks();

  Buffer memory_;
  size_t block_count_;
  std::mutex mutex_;
  std::condition_variable freed_;
  std::condition_variable queued_;
  std::vector<std::byte*> free_;
  std::deque<Block> blocks_;
  std::exception_ptr error_;
  bool closing_ = false;
  std::vector<std::jthread> senders_;
};

}  // namespace tensorferry
