#include "kernels/crc32c.h"

#include <isa-l/crc.h>

#include <algorithm>

#include "base/units.h"

namespace tensorferry {

uint32_t crc32c(const void* data, int64_t bytes, uint32_t before) {
  // ISA-L only reads the bytes, takes an int length, and leaves both inversions to the caller.
  auto* start = static_cast<unsigned char*>(const_cast<void*>(data));
  uint32_t state = ~before;
  for (int64_t done = 0; done < bytes; done += kGiB) {
    state = crc32_iscsi(start + done, static_cast<int>(std::min(bytes - done, kGiB)), state);
  }
  return ~state;
}

}  // namespace tensorferry
