#pragma once

#include <functional>
#include <optional>

#include "plan/feed.h"
#include "plan/slabs.h"

namespace tensorferry {

// Steps that may run at once, on any threads. Each returns how many bytes it has decoded.
struct Phase {
  int64_t steps = 0;
  std::function<int64_t(int64_t step, Workspace& workspace)> run;
};

// Serves requests from slabs in memory: whole chunks, or one window after another.
class SlabFeed : public Feed {
 public:
  // `requests` are those that will be read.
  SlabFeed(const Demand& demand, const std::vector<size_t>& requests, std::byte* memory)
      : Feed(demand), slabs_(demand, requests, memory) {}

  // Once the phase has run, the requests that lie within `held` can be read.
  Phase move_to(ChunkParts held, bool is_last);

 private:
  View read_stored(size_t request, Workspace& workspace) override;

  Slabs slabs_;
};

// The decoding of what `slabs` has been moved to.
Phase decoding_of(Slabs& slabs);

}  // namespace tensorferry
