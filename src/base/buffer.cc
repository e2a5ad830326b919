#include "base/buffer.h"

#include <sys/mman.h>
#include <unistd.h>

#include <fstream>

#include "base/error.h"
#include "base/units.h"

namespace tensorferry {

std::byte* Buffer::reserve(int64_t bytes) {
  if (bytes <= capacity_) return data_;
  return resize(bytes);
}

std::byte* Buffer::resize(int64_t bytes) {
  if (bytes == 0) release();
  if (bytes == capacity_) return data_;
  void* memory = data_ == nullptr ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                                  : mremap(data_, capacity_, bytes, MREMAP_MAYMOVE);
  if (memory == MAP_FAILED) {
    throw EnvironmentError(
        fmt::format("could not get {} of memory. Pass a smaller --memory.", format_bytes(bytes)));
  }
  madvise(memory, bytes, MADV_HUGEPAGE);
  data_ = static_cast<std::byte*>(memory);
  capacity_ = bytes;
  return data_;
}

void Buffer::release() {
  if (data_ != nullptr) munmap(data_, capacity_);
  data_ = nullptr;
  capacity_ = 0;
}

int64_t resident_bytes() {
  int64_t mapped_pages = 0;
  int64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  return resident_pages * sysconf(_SC_PAGESIZE);
}

}  // namespace tensorferry
