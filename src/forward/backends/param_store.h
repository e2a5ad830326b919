#pragma once

#include <map>
#include <span>

#include "base/resources.h"
#include "forward/backends/backend.h"
#include "forward/backends/kept_tiles.h"
#include "forward/backends/thread_pool.h"
#include "plan/feed.h"

namespace tensorferry {

// Serves weights tile by tile and in layer order. A compressed chunk is decoded once, when it is
// first needed, into memory while the budget lasts and into scratch after that.
class ParamStore {
 public:
  // A range of a matrix's outputs, with all its inputs, in the tensor's own order.
  struct Tile {
    int64_t first = 0;
    int64_t count = 0;
    size_t param = 0;  // Which of several.
    // Both give the elements packed. They are valid until the thread next loads any tile.
    std::function<const float*()> load;
    std::function<const std::byte*()> load_stored;  // In the tensor's own dtype.
  };

  // `staging` is what may be held in memory. With `rereads`, finished layers are kept too.
  ParamStore(int threads, int64_t staging, bool rereads);

  // Its threads, which also do the rest of the pass.
  ThreadPool& pool() { return pool_; }
  // Calls `use` for each tile, on all threads. Only the tiles that it loads are read.
  void for_each_tile(std::span<const Param> params, const std::function<void(const Tile&)>& use);
  void for_each_tile(const Param& param, const std::function<void(const Tile&)>& use) {
    for_each_tile({&param, 1}, use);
  }
  std::vector<float> read_vector(const Param& param);
  // With `rereads`, holds the tensors of these in memory in their stored type, if there is room.
  void keep(std::span<const Param> params);
  // Whether each pair is one matrix: every element, by its input and its output, has the same bits
  // in float32. It reads both, and relies on nothing that is known about their origin.
  bool have_same_bits(std::span<const Param> ours, std::span<const Param> theirs);

  // The most that one thread's tile takes, for matrices with up to this many inputs.
  static int64_t workspace_bytes(int64_t inputs, int64_t outputs);
  // A range of the vocabulary that is a whole number of tiles.
  static constexpr int64_t kVocabularyRange = 8192;

 private:
  struct Entry {
    Grid tiles;
    Demand demand;
    std::unique_ptr<Feed> feed;        // None if its chunks go straight into `kept`.
    std::vector<bool> awaits_staging;  // For each chunk; empty if none has to be staged.
    int64_t memory = 0;
    int64_t only_layer = -1;  // If it holds just one layer.
    std::optional<KeptTiles> kept;
  };
  // The part of one tile that a parameter has.
  struct Part {
    const Param* param = nullptr;
    Entry* entry = nullptr;
    int64_t tile = 0;
    Box box;
    int64_t first = 0;  // This and the next are its outputs.
    int64_t count = 0;
  };

  int threads() const { return static_cast<int>(workspaces_.size()); }
  Entry& open(const Param& param);
  Shape tile_shape(const Param& param) const;
  // Sets its tiles, and says whether they can be read without staging.
  static bool cut(Entry& entry, const Param& param, const Shape& tile);
  void make_room(Entry& entry);
  // False if the tensor is not kept.
  bool keep(Entry& entry, const Tensor& tensor);
  // In the order of the parameters, and then of their outputs. All that they need is staged.
  std::vector<Part> stage_parts(std::span<const Param> params);
  // In `memory`, unless it is read in that form.
  static const std::byte* read_packed(const Part& part, DType dtype, Workspace& workspace,
                                      Buffer& memory);
  static bool overlap_has_same_bits(const Part& ours, const Part& theirs, Workspace& workspace);

  ThreadPool pool_;
  std::vector<Workspace> workspaces_;
  int64_t staging_left_;
  bool rereads_;
  std::map<const Tensor*, Entry> entries_;
};

}  // namespace tensorferry
