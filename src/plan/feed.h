#pragma once

#include <tensorferry/plan.h>

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/buffer.h"
#include "formats/chunk_reader.h"
#include "formats/overlay.h"
#include "kernels/strided_copy.h"
#include "plan/demand.h"

namespace tensorferry {

// One thread's working memory. Each buffer grows to about a tile.
struct Workspace {
  Buffer input;     // What a feed returns.
  Buffer overlaid;  // The same, for a tensor with an overlay.
  Buffer sums;      // Of an average, in float32.
  Buffer output;    // For whoever consumes it.
  Buffer results;   // Of a computation.
  Buffer spare;     // For anyone, within one call.
};

class Feed {
 public:
  using Advance = std::function<void(int64_t bytes)>;

  virtual ~Feed() = default;
  // On the memory and scratch routes, must be done for every needed chunk, on any threads, before a
  // read.
  virtual void stage(int64_t /*chunk*/, Workspace& /*workspace*/, const Advance& /*advance*/) {}
  // In the tensor's own axes. Valid until the workspace's next read.
  View read(size_t request, Workspace& workspace);

 protected:
  explicit Feed(const Demand& demand) : demand_(demand) {}
  const Demand& demand() const { return demand_; }
  const ChunkTable& table() const { return demand_.table; }
  virtual View read_stored(size_t request, Workspace& workspace) = 0;

  // Joins a request from the part of it in each chunk, which `fetch` writes in C order.
  using Fetch = std::function<void(int64_t chunk, const Box& part, std::byte* data)>;
  View assemble(const Box& request, Workspace& workspace, const Fetch& fetch) const;

 private:
  void add_to_digest(const View& stored);

  const Demand& demand_;
  std::mutex mutex_;
  uint32_t digest_ = 0;
  int64_t digested_bytes_ = 0;
};

std::unique_ptr<Feed> direct_feed(const Demand& demand);
// Requests must be read in order, on any threads, but for those that start a stream.
std::unique_ptr<Feed> stream_feed(const Demand& demand);
std::unique_ptr<Feed> memory_feed(const Demand& demand);
std::unique_ptr<Feed> scratch_feed(const Demand& demand, const Path& folder, int64_t slab_bytes);

}  // namespace tensorferry
