#include "kernels/block_checksums.h"

#include <algorithm>
#include <cstring>

#include "base/shape.h"
#include "base/threads.h"
#include "base/units.h"
#include "kernels/crc32c.h"

namespace tensorferry {
namespace {

constexpr int64_t kBlockBytes = 64 * kKiB;
constexpr int64_t kTaskBytes = 2 * kMiB;
// Less than this is done sooner than a thread starts.
constexpr int64_t kBytesPerThread = 4 * kMiB;

}  // namespace

std::vector<uint32_t> checksum_blocks(const std::byte* data, int64_t bytes, std::byte* copy,
                                      int threads) {
  std::vector<uint32_t> checksums(ceil_div(bytes, kBlockBytes));
  const auto useful = static_cast<int>(std::clamp<int64_t>(bytes / kBytesPerThread, 1, threads));
  parallel_for(useful, ceil_div(bytes, kTaskBytes), [&](int64_t task, int /*thread*/) {
    const int64_t end = std::min(bytes, (task + 1) * kTaskBytes);
    for (int64_t start = task * kTaskBytes; start < end; start += kBlockBytes) {
      const int64_t length = std::min(kBlockBytes, end - start);
      if (copy != nullptr) std::memcpy(copy + start, data + start, length);
      checksums[start / kBlockBytes] = crc32c(data + start, length);
    }
  });
  return checksums;
}

}  // namespace tensorferry
