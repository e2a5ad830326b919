#pragma once

#include <mutex>
#include <vector>

#include "plan/feed.h"

namespace tensorferry {

// A tensor's tiles in memory, each packed and in the stored type. They take memory only as they are
// filled, which is either chunk by chunk or from a feed. Any thread may make any call.
class KeptTiles {
 public:
  // It keeps a reference to the grid.
  KeptTiles(const Grid& tiles, int64_t element_size);

  // Decodes a chunk into the tiles that it touches. The table must have no overlay.
  void fill(const ChunkTable& table, int64_t chunk, Workspace& workspace);
  // Asks `feed` the first time only. Without a feed, all the tile's chunks must have been filled
  // in.
  View read(int64_t tile, Feed* feed, Workspace& workspace);

 private:
  struct Slot {
    std::byte* place = nullptr;
    std::mutex mutex;  // Flat experts can have their rows in one tile.
    bool is_fed = false;
  };

  const Grid& tiles_;
  int64_t element_size_;
  Buffer memory_;
  std::vector<Slot> slots_;
};

}  // namespace tensorferry
