#pragma once

#include "plan/slab_feed.h"
#include "storage/file.h"

// The two-pass route. A stacked tensor's chunk holds a part of every layer. So the first pass
// decodes a block at a time, which is a slab of each of several chunks, and deals it out: each
// request has a region of its own, and gets one write from each block. The second pass reads a
// region in one piece, and puts it in order. Small chunks thus cost no more writes than large ones.
namespace tensorferry {

// Where a request waits between the passes: in a file, or else in memory.
struct Region {
  size_t request = 0;
  const File* file = nullptr;
  int64_t offset = 0;
  std::byte* memory = nullptr;
};

// What the decoders that are open may hold, beside a block.
constexpr int64_t decoder_share_of(int64_t block_bytes) { return block_bytes / 4; }
// How many chunks have their decoders open from one block to the next, at most.
int64_t open_decoders(const ChunkTable& table, int64_t block_bytes, int workers);

class SpillFeed : public Feed {
 public:
  // The regions are in the order of their requests, which lie in `chunks`. `block` is memory of
  // `block_bytes`.
  SpillFeed(const Demand& demand, std::vector<Region> regions, const Box& chunks, std::byte* block,
            int64_t block_bytes, int workers);

  // Each must have run before the next is asked for. After the last, requests can be read.
  std::optional<Phase> next_phase();

 private:
  View read_stored(size_t request, Workspace& workspace) override;
  ChunkParts block(int64_t group, int64_t slab) const;
  std::vector<int64_t> slabs_touching(const Box& box) const;
  std::vector<ChunkParts> parts_as_dealt(const Box& box) const;
  Phase dealing();
  void deal(size_t region, Buffer& spare);

  std::vector<Region> regions_;
  std::vector<int64_t> filled_;  // Of each region.
  std::vector<size_t> turns_;    // The order in which regions are dealt to.
  Box chunks_;
  Grid groups_;  // Cuts `chunks_`.
  Grid slabs_;   // Cuts a chunk.
  Slabs decoded_;
  int64_t phases_ = 0;
  std::vector<size_t> touched_;  // The regions that the present block may reach.
};

}  // namespace tensorferry
