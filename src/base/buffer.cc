#include "base/buffer.h"

#include <sys/mman.h>
#include <unistd.h>

#include <fstream>

#include "base/error.h"
#include "base/units.h"

namespace tensorferry {
namespace {

void* map_memory(int64_t bytes) {
  return mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

void* remap_memory(void* data, int64_t old_bytes, int64_t bytes) {
#ifdef TENSORFERRY_THREAD_SANITIZER
  // Only mmap makes it forget which thread had these addresses before.
  return mremap(data, old_bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, map_memory(bytes));
#else
  return mremap(data, old_bytes, bytes, MREMAP_MAYMOVE);
#endif
}

}  // namespace

std::byte* Buffer::reserve(int64_t bytes) {
  if (bytes <= capacity_) return data_;
  return resize(bytes);
}

std::byte* Buffer::resize(int64_t bytes) {
  if (bytes == 0) release();
  if (bytes == capacity_) return data_;
  void* memory = data_ == nullptr ? map_memory(bytes) : remap_memory(data_, capacity_, bytes);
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
