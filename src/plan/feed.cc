#include "plan/feed.h"

#include <algorithm>
#include <atomic>

#include "base/error.h"
#include "kernels/crc32c.h"

namespace tensorferry {
namespace {

class DirectFeed : public Feed {
 public:
  explicit DirectFeed(const Demand& demand) : Feed(demand), verified_(demand.table.chunks.size()) {}

  View read_stored(size_t request, Workspace& workspace) override {
    const auto fetch = [&](int64_t chunk, const Box& part, std::byte* data) {
      if (part.size == table().grid.cell()) {
        return ChunkReader(table(), chunk).read(data, table().chunk_bytes());
      }
      if (table().encoding.compression != Compression::kNone)
        return decode_chunk_part(table(), chunk, part, data);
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
  explicit StreamFeed(const Demand& demand) : Feed(demand), streams_(demand.requests.size()) {}

  View read_stored(size_t request, Workspace& workspace) override {
    const int64_t bytes = demand().bytes_of(request);
    const int64_t start = demand().first_byte(request);
    std::byte* data = workspace.input.reserve(bytes);
    std::unique_ptr<ChunkReader> reader = std::move(streams_[request]);
    for (int64_t done = 0; done < bytes;) {
      const int64_t chunk = (start + done) / table().chunk_bytes();
      if (!reader || reader->chunk() != chunk) {
        if (reader) reader->finish();
        reader = std::make_unique<ChunkReader>(table(), chunk);
      }
      reader->skip((start + done) % table().chunk_bytes() - reader->position());
      const int64_t taken = std::min(bytes - done, reader->remaining());
      reader->read(data + done, taken);
      done += taken;
    }
    const size_t next = request + 1;
    if (next < streams_.size() && !demand().starts_stream(next)) {
      streams_[next] = std::move(reader);
    } else if (reader && (next == streams_.size() ||
                          demand().first_byte(next) / table().chunk_bytes() != reader->chunk())) {
      // Otherwise the next stream reads this chunk to its checksum.
      reader->finish();
    }
    return View::packed(data, demand().requests[request]);
  }

 private:
  // What each request goes on from, once the one before it has been read.
  std::vector<std::unique_ptr<ChunkReader>> streams_;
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
    if (demand().is_banded()) {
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

View Feed::read(size_t request, Workspace& workspace) {
  const View stored = read_stored(request, workspace);
  if (demand_.checks_digest) add_to_digest(stored);
  const View view{stored.data, table().from_stored(stored.box),
                  table().from_stored(stored.strides)};
  return table().overlay ? table().overlay->apply(view, workspace.overlaid) : view;
}

void Feed::add_to_digest(const View& stored) {
  const int64_t bytes = stored.box.count() * table().element_size;
  const int64_t first = first_element(stored.box, table().grid.shape()) * table().element_size;
  const int64_t after = table().chunk_bytes() - first - bytes;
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
