#include "kernels/delta.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstring>

#include "base/shape.h"
#include "base/threads.h"

namespace tensorferry {
namespace {

using DeltaCount = uint32_t;
using DeltaPlace = uint16_t;

constexpr int64_t kDeltaBlock = 65536;
// Less than this is done sooner than a thread starts.
constexpr int64_t kDeltaBytesPerThread = 4 << 20;
constexpr int64_t kMaskBits = 64;

template <typename Value>
Value value_at(const std::byte* data) {
  Value value;
  std::memcpy(&value, data, sizeof value);
  return value;
}

// A bit for each element that differs. Compilers turn the first loop into vector instructions, and
// few changes then cost few mispredicted branches.
template <typename Element>
uint64_t changes_among(const std::byte* data, const std::byte* base, int64_t count) {
  std::array<uint8_t, kMaskBits> differs{};
  const auto compare = [&](int64_t i) {
    differs[i] = value_at<Element>(data + i * sizeof(Element)) !=
                 value_at<Element>(base + i * sizeof(Element));
  };
  if (count == kMaskBits) {
    for (int64_t i = 0; i < kMaskBits; ++i) compare(i);
  } else {
    for (int64_t i = 0; i < count; ++i) compare(i);
  }
  uint64_t mask = 0;
  for (int64_t i = 0; i < kMaskBits; i += 8) {
    // The product has the lowest bits of eight bytes in its highest byte.
    const auto bytes = value_at<uint64_t>(reinterpret_cast<const std::byte*>(&differs[i]));
    mask |= (bytes * 0x0102040810204080U >> 56) << i;
  }
  return mask;
}

template <typename Element>
int64_t take_block(const std::byte* data, std::byte* base, int64_t count, std::byte* delta) {
  constexpr int64_t kSize = sizeof(Element);
  std::byte* end = delta + sizeof(DeltaCount);
  DeltaCount changed = 0;
  for (int64_t first = 0; first < count; first += kMaskBits) {
    uint64_t mask = changes_among<Element>(data + first * kSize, base + first * kSize,
                                           std::min(kMaskBits, count - first));
    for (; mask != 0; mask &= mask - 1, ++changed) {
      const auto place = static_cast<DeltaPlace>(first + std::countr_zero(mask));
      std::memcpy(end, &place, sizeof place);
      std::memcpy(end + sizeof place, data + place * kSize, kSize);
      std::memcpy(base + place * kSize, data + place * kSize, kSize);
      end += sizeof place + kSize;
    }
  }
  std::memcpy(delta, &changed, sizeof changed);
  return end - delta;
}

template <typename Element>
bool apply_blocks(std::span<const std::byte> delta, std::span<std::byte> base) {
  constexpr size_t kEntry = sizeof(DeltaPlace) + sizeof(Element);
  const size_t count = base.size() / sizeof(Element);
  for (size_t first = 0; first < count; first += kDeltaBlock) {
    if (delta.size() < sizeof(DeltaCount)) return false;
    const size_t end = sizeof(DeltaCount) + value_at<DeltaCount>(delta.data()) * kEntry;
    if (delta.size() < end) return false;
    for (size_t entry = sizeof(DeltaCount); entry < end; entry += kEntry) {
      const size_t place = first + value_at<DeltaPlace>(&delta[entry]);
      if (place >= count) return false;
      std::memcpy(&base[place * sizeof(Element)], &delta[entry + sizeof(DeltaPlace)],
                  sizeof(Element));
    }
    delta = delta.subspan(end);
  }
  return delta.empty();
}

}  // namespace

std::optional<std::vector<std::byte>> take_delta(std::span<const std::byte> data, std::byte* base,
                                                 int64_t element_size, int threads) {
  const auto take = element_size == 1   ? take_block<uint8_t>
                    : element_size == 2 ? take_block<uint16_t>
                    : element_size == 4 ? take_block<uint32_t>
                                        : take_block<uint64_t>;
  const int64_t count = std::ssize(data) / element_size;
  const int64_t limit = std::ssize(data) / 2;
  const auto useful =
      static_cast<int>(std::clamp<int64_t>(std::ssize(data) / kDeltaBytesPerThread, 1, threads));
  const size_t room =
      sizeof(DeltaCount) + std::min(count, kDeltaBlock) * (sizeof(DeltaPlace) + element_size);
  std::vector<std::vector<std::byte>> spares(useful, std::vector<std::byte>(room));
  std::vector<std::vector<std::byte>> blocks(ceil_div(count, kDeltaBlock));
  std::atomic<int64_t> bytes = 0;
  parallel_for(useful, std::ssize(blocks), [&](int64_t block, int thread) {
    const int64_t start = block * kDeltaBlock * element_size;
    const int64_t elements = std::min(kDeltaBlock, count - block * kDeltaBlock);
    if (bytes > limit) {
      std::memcpy(base + start, &data[start], elements * element_size);
      return;
    }
    std::byte* spare = spares[thread].data();
    blocks[block].assign(spare, spare + take(&data[start], base + start, elements, spare));
    bytes += std::ssize(blocks[block]);
  });
  if (bytes > limit) return std::nullopt;
  std::vector<std::byte> delta;
  delta.reserve(bytes);
  for (const std::vector<std::byte>& block : blocks)
    delta.insert(delta.end(), block.begin(), block.end());
  return delta;
}

bool apply_delta(std::span<const std::byte> delta, std::span<std::byte> base,
                 int64_t element_size) {
  const auto apply = element_size == 1   ? apply_blocks<uint8_t>
                     : element_size == 2 ? apply_blocks<uint16_t>
                     : element_size == 4 ? apply_blocks<uint32_t>
                                         : apply_blocks<uint64_t>;
  return apply(delta, base);
}

}  // namespace tensorferry
