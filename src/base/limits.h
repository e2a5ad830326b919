#pragma once

#include <cstdint>
#include <string_view>

#include "base/error.h"
#include "base/units.h"

// What a file may claim. Each limit is far above real use, and is checked before the memory or the
// time is spent. The manual lists them.
namespace tensorferry {

constexpr int64_t kMaxHeaderBytes = 100'000'000;   // The safetensors library's own.
constexpr int64_t kMaxMetadataBytes = 256 * kMiB;  // Orbax ends a node at 100 MB.
constexpr int64_t kMaxSettingsBytes = kMiB;
constexpr int64_t kMaxAggregateBytes = 2 * kGiB;
constexpr int kMaxJsonDepth = 200;  // Copying and printing recurse.
constexpr int64_t kMaxJsonValues = 10'000'000;
constexpr int kMaxTreeDepth = 100;
constexpr int kMaxYamlDepth = 32;
constexpr int kMaxYamlNodes = 100'000;
constexpr int64_t kMaxAxes = 32;
constexpr int64_t kMaxTensors = 1'000'000;
constexpr int64_t kMaxNameBytes = 1024;
constexpr int64_t kMaxChunks = int64_t{1} << 22;  // Of one tensor.
constexpr int64_t kMaxChunksInAll = int64_t{1} << 25;
// Of a tensor's chunks outside it, beyond what uneven edges explain.
constexpr int64_t kMaxPaddingBytes = kGiB;
// In chunks that are not stored, and so cost a file nothing to claim.
constexpr int64_t kMaxAbsentBytes = int64_t{1} << 41;
constexpr int64_t kMaxIndexBytes = 2 * kGiB;
// Of one tensor, and of a checkpoint. Sums and casts of such sizes stay far from overflow.
constexpr int64_t kMaxDecodedBytes = int64_t{1} << 47;

// `what` is a plural noun.
inline void require_at_most(int64_t found, int64_t limit, std::string_view what,
                            std::string_view owner) {
  if (found <= limit) return;
  fail("{} has more than {} {}, which is the limit. It is probably damaged, or the wrong file.",
       owner, limit, what);
}

}  // namespace tensorferry
