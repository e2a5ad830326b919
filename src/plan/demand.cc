#include "plan/demand.h"

#include <algorithm>

#include "plan/chunk_parts.h"

namespace tensorferry {
namespace {

bool has_long_runs(const ChunkTable& table, const Box& request, int64_t shortest_run) {
  const Shape& cell = table.grid.cell();
  const std::vector<ChunkParts> all =
      parts_within({Box::whole(table.grid.counts()), Box::whole(cell)}, cell, request);
  return std::all_of(all.begin(), all.end(), [&](const ChunkParts& each) {
    return is_one_run(each.part, cell) ||
           run_length(each.part.size, cell) * table.element_size >= shortest_run;
  });
}

}  // namespace

int64_t Demand::first_byte(size_t request) const {
  return first_element(requests[request], table.grid.shape()) * table.element_size;
}

int64_t Demand::largest_request() const {
  int64_t count = 0;
  for (const Box& request : requests) count = std::max(count, request.count());
  return count * table.element_size;
}

int64_t Demand::requested_bytes() const {
  int64_t count = 0;
  for (const Box& request : requests) count += request.count();
  return count * table.element_size;
}

std::vector<bool> Demand::chunks_reached_by(const std::vector<size_t>& some) const {
  std::vector<bool> is_reached(table.chunks.size());
  std::optional<Box> last;
  for (const size_t request : some) {
    // Neighbours mostly touch the same chunks, of which there may be thousands.
    Box chunks = chunks_touching(table.grid.cell(), requests[request]);
    if (chunks == last) continue;
    last = std::move(chunks);
    for (const int64_t chunk : table.grid.cells_touching(requests[request]))
      is_reached[chunk] = true;
  }
  return is_reached;
}

bool Demand::is_banded() const {
  const Grid& grid = table.grid;
  return grid.shape().empty() ||
         std::equal(grid.cell().begin() + 1, grid.cell().end(), grid.shape().begin() + 1);
}

bool Demand::is_partitioned_in_runs() const {
  std::vector<std::pair<int64_t, int64_t>> runs;
  for (size_t request = 0; request < requests.size(); ++request) {
    if (!is_one_run(requests[request], table.grid.shape())) return false;
    runs.emplace_back(first_byte(request), bytes_of(request));
  }
  std::sort(runs.begin(), runs.end());
  int64_t end = 0;
  for (const auto& [start, bytes] : runs) {
    if (start != end) return false;
    end += bytes;
  }
  return end == decoded_bytes();
}

bool Demand::suits_direct(int64_t shortest_run) const {
  const bool compressed = table.encoding.compression != Compression::kNone;
  // Ranges of a checked chunk are read twice, which costs little only on a disk.
  const bool is_read_once = compressed || (table.encoding.is_read_whole() && table.is_remote());
  if (!is_read_once) {
    return std::all_of(requests.begin(), requests.end(), [&](const Box& request) {
      return has_long_runs(table, request, shortest_run);
    });
  }
  std::vector<bool> decoded(table.chunks.size());
  for (const Box& request : requests) {
    for (const int64_t chunk : table.grid.cells_touching(request)) {
      const Box box = table.grid.box(chunk);
      if (intersect(box, request).size != box.size || decoded[chunk]) return false;
      decoded[chunk] = true;
    }
  }
  return true;
}

bool Demand::suits_stream() const {
  if (!is_banded()) return false;
  int64_t end = 0;
  for (size_t request = 0; request < requests.size(); ++request) {
    const int64_t start = first_byte(request);
    if (start < end || !is_one_run(requests[request], table.grid.shape())) return false;
    end = start + bytes_of(request);
  }
  return true;
}

bool Demand::starts_stream(size_t request) const {
  const int64_t chunk_bytes = table.chunk_bytes();
  const int64_t passed_over = first_byte(request) % chunk_bytes;
  const bool is_first_in_chunk =
      request == 0 || first_byte(request - 1) < first_byte(request) - passed_over;
  return is_first_in_chunk && passed_over <= std::max(chunk_bytes, bytes_of(request)) / 4;
}

}  // namespace tensorferry
