#pragma once

#include "plan/feed.h"

// The one-pass route for experts. They are stacked on the first axes, so a chunk decodes one whole
// matrix after another. A window is a few such matrices. A band is the windows that share chunks:
// its decoders stay open from one window to the next.
namespace tensorferry {

// Windows of about `bytes`, none across two bands, so that each request lies in one. Nothing if the
// requests do not allow it.
std::optional<Grid> cut_into_windows(const Demand& demand, int64_t bytes);

// The number of the first chunk in a window's band.
int64_t band_of(const ChunkTable& table, const Box& window);
// With the padding of chunks at the edge.
int64_t window_bytes(const ChunkTable& table, const Grid& windows);

class WindowFeed : public Feed {
 public:
  WindowFeed(const Demand& demand, const Grid& windows);

  // Windows of one band, in rising order. Returns the chunks to stage before it is read.
  const std::vector<int64_t>& move_to(int64_t window, bool is_last);
  void stage(int64_t chunk, Workspace& workspace, const Advance& advance) override;

 private:
  View read_stored(size_t request, Workspace& workspace) override;
  View slice(size_t index) const;

  const Grid& windows_;
  Box window_;
  bool is_last_ = false;
  std::vector<int64_t> chunks_;
  std::vector<ChunkReader> readers_;  // For each of those.
  int64_t slice_bytes_;
  Buffer memory_;
};

}  // namespace tensorferry
