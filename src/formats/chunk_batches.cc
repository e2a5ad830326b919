#include "formats/chunk_batches.h"

#include <algorithm>

#include "storage/read_ahead.h"

namespace tensorferry {
namespace {

// Two MiB of raw chunks, with their CRCs.
constexpr int64_t kBatchBytes = 2 * kMiB + 16 * kKiB;

}  // namespace

std::vector<ChunkBatch> batches_of(const ChunkTable& table, std::vector<int64_t> chunks) {
  const auto place = [&](int64_t chunk) {
    const Extent& extent = table.chunks[chunk];
    return std::pair(extent ? std::string_view(extent.blob->path.native()) : "", extent.offset);
  };
  std::stable_sort(chunks.begin(), chunks.end(),
                   [&](int64_t a, int64_t b) { return place(a) < place(b); });
  std::vector<ChunkBatch> batches;
  Extent range;  // Of the last batch.
  for (const int64_t chunk : chunks) {
    const Extent& next = table.chunks[chunk];
    if (next && next.blob == range.blob && next.offset == range.offset + range.length &&
        range.length + next.length <= kBatchBytes) {
      range.length += next.length;
    } else {
      range = next;
      batches.emplace_back();
    }
    batches.back().push_back(chunk);
  }
  return batches;
}

void read_batch(const ChunkTable& table, const ChunkBatch& batch,
                const std::function<void(int64_t)>& read) {
  std::vector<Extent> extents;
  extents.reserve(batch.size());
  for (const int64_t chunk : batch) extents.push_back(table.chunks[chunk]);
  const Prefetch fetched(std::move(extents));
  for (const int64_t chunk : batch) read(chunk);
}

}  // namespace tensorferry
