#include "plan/feed.h"

#include <algorithm>
#include <atomic>

#include "base/error.h"
#include "kernels/crc32c.h"

namespace tensorferry {
namespace {

bool is_one_run(const Box& part, const Shape& outer) {
  return run_length(part.size, outer) == part.count();
}

// Whether each chunk is whole rows, so that chunks in a row are the tensor in C order.
bool is_banded(const Grid& grid) {
  return grid.shape().empty() ||
         std::equal(grid.cell().begin() + 1, grid.cell().end(), grid.shape().begin() + 1);
}

int64_t first_byte(const ChunkTable& table, const Box& box) {
  return first_element(box, table.grid.shape()) * table.element_size;
}

class DirectFeed : public Feed {
 public:
  explicit DirectFeed(const Demand& demand) : Feed(demand), verified_(demand.table.chunks.size()) {}

  View read_stored(size_t request, Workspace& workspace) override {
    const auto fetch = [&](int64_t chunk, const Box& part, std::byte* data) {
      if (part.size == table().grid.cell()) {
        return ChunkReader(table(), chunk).read(data, table().chunk_bytes());
      }
      // Ranges pass the checksum by, so the first reader of a chunk checks all of it.
      if (table().encoding.crc && !verified_[chunk].exchange(true)) {
        ChunkReader(table(), chunk).skip(table().chunk_bytes());
      }
      read_chunk_ranges(table(), chunk, part, data);
    };
    return assemble(demand().requests[request], workspace, fetch);
  }

 private:
  std::vector<std::atomic<bool>> verified_;
};

class StreamFeed : public Feed {
 public:
  explicit StreamFeed(const Demand& demand) : Feed(demand) {}

  View read_stored(size_t request, Workspace& workspace) override {
    const Box& box = demand().requests[request];
    const int64_t bytes = box.count() * table().element_size;
    const int64_t start = first_byte(table(), box);
    std::byte* data = workspace.input.reserve(bytes);
    for (int64_t done = 0; done < bytes;) {
      const int64_t chunk = (start + done) / table().chunk_bytes();
      if (!workspace.stream || workspace.stream_chunk != chunk) {
        drain(workspace);
        workspace.stream.emplace(table(), chunk);
        workspace.stream_chunk = chunk;
      }
      ChunkReader& reader = *workspace.stream;
      reader.skip((start + done) % table().chunk_bytes() - reader.position());
      const int64_t taken = std::min(bytes - done, reader.remaining());
      reader.read(data + done, taken);
      done += taken;
    }
    if (request + 1 == demand().requests.size() || demand().starts_chunk(request + 1)) {
      drain(workspace);
    }
    return View::packed(data, box);
  }

 private:
  // The checksum comes last, so a chunk is decoded to its end even if that is not wanted.
  static void drain(Workspace& workspace) {
    if (workspace.stream) workspace.stream->skip(workspace.stream->remaining());
    workspace.stream.reset();
  }
};

class MemoryFeed : public Feed {
 public:
  explicit MemoryFeed(const Demand& demand) : Feed(demand) {
    memory_.reserve(demand.decoded_bytes());
  }

  void stage(int64_t chunk, Workspace& /*workspace*/, const Advance& advance) override {
    ChunkReader(table(), chunk).read(place_of(chunk), table().chunk_bytes());
    advance(table().chunk_bytes());
  }

  View read_stored(size_t request, Workspace& workspace) override {
    const Box& box = demand().requests[request];
    const int64_t element_size = table().element_size;
    if (is_banded(table().grid)) {
      return View::packed(memory_.data(), Box::whole(table().grid.shape())).part(box, element_size);
    }
    std::byte* data = workspace.input.reserve(box.count() * element_size);
    for (const int64_t chunk : table().grid.cells_touching(box)) {
      const View cell = View::packed(place_of(chunk), table().full_cell(chunk));
      copy_into(cell.part(intersect(cell.box, box), element_size), data, box, element_size);
    }
    return View::packed(data, box);
  }

 private:
  std::byte* place_of(int64_t chunk) const {
    return memory_.data() + chunk * table().chunk_bytes();
  }

  Buffer memory_;
};

}  // namespace

int64_t Demand::requested_bytes() const {
  int64_t count = 0;
  for (const Box& request : requests) count += request.count();
  return count * table.element_size;
}

std::vector<int64_t> Demand::needed_chunks() const {
  std::vector<bool> is_needed(table.chunks.size());
  for (const Box& request : requests) {
    for (const int64_t chunk : table.grid.cells_touching(request)) is_needed[chunk] = true;
  }
  std::vector<int64_t> chunks;
  for (int64_t chunk = 0; chunk < std::ssize(is_needed); ++chunk) {
    if (is_needed[chunk]) chunks.push_back(chunk);
  }
  return chunks;
}

bool Demand::is_partitioned_in_runs() const {
  std::vector<std::pair<int64_t, int64_t>> runs;
  for (const Box& request : requests) {
    if (!is_one_run(request, table.grid.shape())) return false;
    runs.emplace_back(first_byte(table, request), request.count() * table.element_size);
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
  std::vector<bool> decoded(is_read_once ? table.chunks.size() : 0);
  const Shape& cell = table.grid.cell();
  for (const Box& request : requests) {
    for (const int64_t chunk : table.grid.cells_touching(request)) {
      const Box part = intersect(table.grid.box(chunk), request);
      if (is_read_once) {
        if (part.size != (compressed ? cell : table.grid.box(chunk).size) || decoded[chunk])
          return false;
        decoded[chunk] = true;
      } else if (!is_one_run(part, cell) &&
                 run_length(part.size, cell) * table.element_size < shortest_run) {
        return false;
      }
    }
  }
  return true;
}

bool Demand::suits_stream() const {
  if (!is_banded(table.grid)) return false;
  int64_t end = 0;
  for (const Box& request : requests) {
    const int64_t start = first_byte(table, request);
    if (start < end || !is_one_run(request, table.grid.shape())) return false;
    end = start + request.count() * table.element_size;
  }
  return true;
}

bool Demand::starts_chunk(size_t request) const {
  return first_byte(table, requests[request]) % table.chunk_bytes() == 0;
}

View Feed::read(size_t request, Workspace& workspace) {
  const View stored = read_stored(request, workspace);
  if (demand_.checks_digest) add_to_digest(stored);
  const View view{stored.data, table().from_stored(stored.box),
                  table().from_stored(stored.strides)};
  return table().overlay ? table().overlay->apply(view, workspace.overlaid) : view;
}

void Feed::add_to_digest(const View& stored) {
  const int64_t bytes = stored.box.count() * table().element_size;
  const int64_t after = table().chunk_bytes() - first_byte(table(), stored.box) - bytes;
  const uint32_t share = crc32c_shift(crc32c(stored.data, bytes), after);
  const std::lock_guard lock(mutex_);
  digest_ ^= share;
  digested_bytes_ += bytes;
  if (digested_bytes_ == table().chunk_bytes() && digest_ != table().digest())
    throw DamageError(table().digest_problem());
}

View Feed::assemble(const Box& request, Workspace& workspace, const Fetch& fetch) const {
  const int64_t element_size = table().element_size;
  std::byte* data = workspace.input.reserve(request.count() * element_size);
  View whole = View::packed(data, request);
  for (const int64_t chunk : table().grid.cells_touching(request)) {
    const Box part = intersect(table().grid.box(chunk), request);
    if (is_one_run(part, request.size)) {
      fetch(chunk, part, data + offset_in(request, whole.strides, part.start) * element_size);
    } else {
      std::byte* packed = workspace.spare.reserve(part.count() * element_size);
      fetch(chunk, part, packed);
      copy_into(View::packed(packed, part), data, request, element_size);
    }
  }
  return whole;
}

std::unique_ptr<Feed> direct_feed(const Demand& demand) {
  return std::make_unique<DirectFeed>(demand);
}
std::unique_ptr<Feed> stream_feed(const Demand& demand) {
  return std::make_unique<StreamFeed>(demand);
}
std::unique_ptr<Feed> memory_feed(const Demand& demand) {
  return std::make_unique<MemoryFeed>(demand);
}

}  // namespace tensorferry
