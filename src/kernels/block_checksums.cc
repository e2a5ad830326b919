#include "kernels/block_checksums.h"

#include <algorithm>
#include <cstring>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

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
// A copy this large would leave the cache before anyone read it.
constexpr int64_t kUncachedBytes = 16 * kMiB;

uint32_t copy_and_checksum(const std::byte* data, int64_t bytes, std::byte* copy,
                           [[maybe_unused]] bool past_cache) {
#ifdef __SSE2__
  // Short steps keep the memory busy with the next one while the CRC of this one is worked out.
  constexpr int64_t kStep = 2 * kKiB;
  constexpr int64_t kLine = 64;
  if (past_cache && bytes % kStep == 0 &&
      reinterpret_cast<uintptr_t>(copy) % sizeof(__m128i) == 0) {
    uint32_t checksum = 0;
    for (int64_t start = 0; start < bytes; start += kStep) {
      for (int64_t line = start; line < start + kStep; line += kLine) {
        __builtin_prefetch(data + line + 2 * kStep, 0, 2);
        const auto* from = reinterpret_cast<const __m128i*>(data + line);
        auto* to = reinterpret_cast<__m128i*>(copy + line);
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i) _mm_stream_si128(to + i, _mm_loadu_si128(from + i));
      }
      checksum = crc32c(data + start, kStep, checksum);
    }
    _mm_sfence();
    return checksum;
  }
#endif
  std::memcpy(copy, data, bytes);
  return crc32c(data, bytes);
}

}  // namespace

std::vector<uint32_t> checksum_blocks(const std::byte* data, int64_t bytes, std::byte* copy,
                                      int threads) {
  std::vector<uint32_t> checksums(ceil_div(bytes, kBlockBytes));
  const auto useful = static_cast<int>(std::clamp<int64_t>(bytes / kBytesPerThread, 1, threads));
  parallel_for(useful, ceil_div(bytes, kTaskBytes), [&](int64_t task, int /*thread*/) {
    const int64_t end = std::min(bytes, (task + 1) * kTaskBytes);
    for (int64_t start = task * kTaskBytes; start < end; start += kBlockBytes) {
      const int64_t length = std::min(kBlockBytes, end - start);
      checksums[start / kBlockBytes] =
          copy == nullptr
              ? crc32c(data + start, length)
              : copy_and_checksum(data + start, length, copy + start, bytes >= kUncachedBytes);
    }
  });
  return checksums;
}

}  // namespace tensorferry
