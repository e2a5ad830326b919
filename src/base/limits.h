#pragma once

#include <cstdint>
#include <string_view>

#include "base/error.h"
#include "base/units.h"

// What a file may claim. Each limit is far above real use, and is checked before the memory or the
// time is spent. The manual lists them.
namespace tensorferry {

constexpr int64_t kMostHeaderBytes = 100'000'000;   // The safetensors library's own.
constexpr int64_t kMostMetadataBytes = 256 * kMiB;  // Orbax ends a node at 100 MB.
constexpr int64_t kMostSettingsBytes = kMiB;
constexpr int64_t kMostAggregateBytes = 2 * kGiB;
constexpr int kMostJsonDepth = 200;  // Copying and printing recurse.
constexpr int64_t kMostJsonValues = 10'000'000;
constexpr int kMostTreeDepth = 100;
constexpr int kMostYamlDepth = 32;
constexpr int kMostYamlNodes = 100'000;
constexpr int64_t kMostAxes = 32;
constexpr int64_t kMostTensors = 1'000'000;
constexpr int64_t kMostNameBytes = 1024;
constexpr int64_t kMostChunks = int64_t{1} << 22;  // Of one tensor.
constexpr int64_t kMostChunksInAll = int64_t{1} << 25;
// Of a tensor's chunks outside it, beyond what uneven edges explain.
constexpr int64_t kMostPaddingBytes = kGiB;
// In chunks that are not stored, and so cost a file nothing to claim.
constexpr int64_t kMostAbsentBytes = int64_t{1} << 41;
constexpr int64_t kMostIndexBytes = 2 * kGiB;
// Of one tensor, and of a checkpoint. Sums and casts of such sizes stay far from overflow.
constexpr int64_t kMostDecodedBytes = int64_t{1} << 47;

// `what` is a plural noun.
inline void require_at_most(int64_t found, int64_t most, std::string_view what,
                            std::string_view owner) {
  if (found <= most) return;
  fail("{} has more than {} {}, which is the limit. It is probably damaged, or the wrong file.",
       owner, most, what);
}

}  // namespace tensorferry
