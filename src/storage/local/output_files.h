#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "storage/file.h"

namespace tensorferry {

// The large files of one output. A thread of its own sends each written range on to the disk, so
// the disk works while the next range is computed, and little is left for the final flush.
class OutputFiles {
 public:
  struct Range {
    const File* file;
    int64_t offset;
    int64_t bytes;
    bool leaves_cache = false;  // Once it is on the disk, so that its pages serve again.
  };

  OutputFiles();
  ~OutputFiles();

  // Stays valid until `flush`. Not safe to call from two threads at once.
  const File& adopt(File file);
  void written(const Range& range);
  // Flushes and closes them all. Nothing may be written after this.
  void flush();

 private:
  void send_ranges();
  void stop_sending();

  std::deque<File> files_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Range> ranges_;
  bool closing_ = false;
  std::thread sender_;
};

}  // namespace tensorferry
