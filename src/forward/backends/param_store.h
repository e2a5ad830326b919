#pragma once

#include <map>
#include <span>

#include "base/resources.h"
#include "forward/backends/backend.h"
#include "plan/feed.h"

namespace tensorferry {

// Serves weights as float32, tile by tile and in layer order. A compressed chunk is decoded once,
// when it is first needed, into memory while the budget lasts and into scratch after that.
class ParamStore {
 public:
  // A range of a matrix's outputs, with all its inputs, in the tensor's own order.
  struct Tile {
    int64_t first = 0;
    int64_t count = 0;
    std::function<const float*()> load;
    size_t param = 0;  // Which of several.
  };

  // `staging` is what may be held in memory. With `rereads`, finished layers are kept too.
  ParamStore(int threads, int64_t staging, bool rereads);

  int threads() const { return static_cast<int>(workspaces_.size()); }
  // Calls `use` for each tile, on all threads. Only the tiles that it loads are read.
  void for_each_tile(std::span<const Param> params, const std::function<void(const Tile&)>& use);
  void for_each_tile(const Param& param, const std::function<void(const Tile&)>& use) {
    for_each_tile({&param, 1}, use);
  }
  std::vector<float> read_vector(const Param& param);

  // The most that one thread's tile takes, for matrices with up to this many inputs.
  static int64_t workspace_bytes(int64_t inputs, int64_t outputs);
  // A range of the vocabulary that is a whole number of tiles.
  static constexpr int64_t kVocabularyRange = 8192;

 private:
  struct Entry {
    Grid tiles;
    Demand demand;
    std::unique_ptr<Feed> feed;
    std::vector<bool> awaits_staging;  // For each chunk; empty if none has to be staged.
    int64_t memory = 0;
    int64_t only_layer = -1;  // If it holds just one layer.
  };

  Entry& open(const Param& param);
  Shape tile_shape(const Param& param) const;
  void make_room(Entry& entry);

  std::vector<Workspace> workspaces_;
  int64_t staging_left_;
  bool rereads_;
  std::map<const Tensor*, Entry> entries_;
};

}  // namespace tensorferry
