#pragma once

#include <cstddef>
#include <cstdint>

namespace tensorferry {

// Large working memory. It is mapped directly, so it goes back to the system the moment it is
// released, and it asks for huge pages, which make first touch and strided reads much cheaper.
class Buffer {
 public:
  Buffer() = default;
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { release(); }

  // At least `bytes` bytes. Growing may move the contents.
  std::byte* reserve(int64_t bytes);
  // Exactly that many. The pages that it has stay, since new ones cost more than filling them.
  std::byte* resize(int64_t bytes);
  int64_t capacity() const { return capacity_; }
  std::byte* data() const { return data_; }
  void release();

 private:
  std::byte* data_ = nullptr;
  int64_t capacity_ = 0;
};

// The resident memory of this process.
int64_t resident_bytes();

}  // namespace tensorferry
