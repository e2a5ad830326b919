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

  // At least `bytes` bytes. Growing loses the contents.
  std::byte* reserve(int64_t bytes);
  std::byte* data() const { return data_; }
  void release();

 private:
  std::byte* data_ = nullptr;
  int64_t capacity_ = 0;
};

// The resident memory of this process.
int64_t resident_bytes();

}  // namespace tensorferry
