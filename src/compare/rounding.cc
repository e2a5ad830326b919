#include "compare/rounding.h"

#include <algorithm>
#include <cmath>
#include <mutex>

#include "formats/quantized/block_scales.h"

namespace tensorferry {
namespace {

constexpr size_t kWrongBlocksKept = 16;

HalfStep half_step_of(Coding coding) {
  if (coding == Coding::kFp8) return {0x1p-4F, 0x1p-10F, 448};
  if (coding == Coding::kInt4) return {0, 0.5F, 8};
  // A scale that is a power of two may be rounded down, which clips the largest values.
  return {0.25F, 0.25F, 6, 8};
}

// How many times larger than the whole weight needs a scale may be, before most of it is lost.
float coarseness_limit(Coding coding) { return coding == Coding::kFp8 ? 4096 : 4; }

// One tile of a pair, row by row. A scale above `scale_limit` excuses nothing.
class TileRounding {
 public:
  TileRounding(const Pair& pair, const PairedTile& tile, float scale_limit)
      : pair_(pair),
        tile_(tile),
        scale_limit_(scale_limit),
        box_(tile.reference.box),
        scales_(as_quantized(*pair.subject.tensor)->scales()),
        whole_(pair.subject.placement.bounds(pair.block, Box::whole(pair.block))),
        blocks_(blocks_of(whole_, scales_.block)),
        width_(box_.size.back()) {
    for (std::vector<float>* row : {&values_, &originals_, &row_scales_, &excess_})
      row->resize(width_ + kRoundingStep);
    if (!pair.subject.placement.pitches.empty()) mark_own_elements();
  }

  void add_to(Rounding& rounding, std::mutex& mutex) {
    const ScaleValues scales = scales_.read(box_);
    std::vector<std::byte> packed;
    View subject = tile_.subject;
    if (subject.strides.back() != 1) {
      packed.resize(box_.count() * size_of(pair_.subject.tensor->dtype));
      copy_into(subject, packed.data(), box_, size_of(pair_.subject.tensor->dtype));
      subject = View::packed(packed.data(), box_);
    }
    RoundingCounts counts;
    int64_t first = 0;
    int64_t spread = -1;
    for_each_row(box_, scales_.block, scales.blocks, [&](const Shape& start, int64_t scale) {
      if (std::exchange(spread, scale) != scale) spread_scales(&(*scales.values)[scale]);
      load_row(subject, start, std::exchange(first, first + width_));
      const RoundingCounts own =
          measure_rounding(values_.data(), originals_.data(), row_scales_.data(), width_,
                           half_step_of(scales_.coding), excess_.data());
      counts.add(own);
      if (own.beyond == 0) return;
      const std::lock_guard lock(mutex);
      note_wrong_blocks(start, rounding);
    });
    const std::lock_guard lock(mutex);
    rounding.blocks = blocks_.count();
    rounding.counts.add(counts);
  }

 private:
  void mark_own_elements() {
    const Placement& placement = pair_.subject.placement;
    is_own_.resize(box_.count());
    const Shape strides = c_strides(box_.size);
    const Shape steps = placement.block_strides(pair_.block, strides);
    for (const Box& part : placement.parts_in(pair_.block, box_)) {
      const std::vector<std::byte> ones(part.count(), std::byte{1});
      const int64_t start = offset_in(box_, strides, placement.bounds(pair_.block, part).start);
      strided_copy(part.size, ones.data(), c_strides(part.size), &is_own_[start], steps, 1);
    }
  }

  void spread_scales(const float* scales) {
    const int64_t block = scales_.block.back();
    for (int64_t i = 0, end = block - box_.start.back() % block; i < width_; end += block) {
      const float scale = *scales++;
      std::fill(&row_scales_[i], &row_scales_[std::min(end, width_)],
                std::abs(scale) > scale_limit_ ? 0 : scale);
      i = end;
    }
  }

  void load_row(const View& subject, const Shape& start, int64_t first) {
    const DType ours = pair_.subject.tensor->dtype;
    const DType theirs = pair_.reference.tensor->dtype;
    widen(subject.data + offset_in(box_, subject.strides, start) * size_of(ours), ours,
          values_.data(), width_);
    cast(tile_.reference.data + first * size_of(theirs), theirs,
         reinterpret_cast<std::byte*>(originals_.data()), DType::kFloat32, width_, pair_.forth);
    for (int64_t i = 0; !is_own_.empty() && i < width_; ++i) {
      if (is_own_[first + i] == std::byte{0}) values_[i] = originals_[i] = 0;
    }
  }

  void note_wrong_blocks(Shape element, Rounding& rounding) const {
    rounding.is_wrong.resize(blocks_.count());
    const Shape& block = scales_.block;
    const Shape ones(block.size(), 1);
    const Shape strides = c_strides(blocks_.size);
    for (int64_t i = 0, end = 0; i < width_; i = end) {
      element.back() = box_.start.back() + i;
      end = std::min(width_, i + block.back() - element.back() % block.back());
      if (std::all_of(&excess_[i], &excess_[end], [](float excess) { return excess <= 0; }))
        continue;
      Box elements = blocks_of({element, ones}, block);
      const int64_t number = offset_in(blocks_, strides, elements.start);
      rounding.is_wrong[number] = true;
      std::map<int64_t, BlockSums>& kept = rounding.first_wrong;
      if (kept.size() == kWrongBlocksKept && number > kept.rbegin()->first) continue;
      BlockSums& sums = kept[number];
      for (size_t axis = 0; axis < block.size(); ++axis) elements.start[axis] *= block[axis];
      sums.elements = intersect({elements.start, block}, whole_);
      sums.count += end - i;
      for (int64_t k = i; k < end; ++k) {
        sums.products += static_cast<double>(values_[k]) * originals_[k];
        sums.squares += static_cast<double>(values_[k]) * values_[k];
        sums.original_squares += static_cast<double>(originals_[k]) * originals_[k];
      }
      if (kept.size() > kWrongBlocksKept) kept.erase(std::prev(kept.end()));
    }
  }

  const Pair& pair_;
  const PairedTile& tile_;
  float scale_limit_;
  Box box_;
  BlockScales scales_;
  Box whole_;   // The pair's elements.
  Box blocks_;  // And their blocks.
  int64_t width_;
  std::vector<std::byte> is_own_;  // Empty unless the weight is interleaved with another.
  std::vector<float> values_, originals_, row_scales_, excess_;
};

std::vector<Rounding> measure(const std::vector<Pair>& pairs,
                              const std::vector<float>& scale_limits, Tiling tiling,
                              const Resources& resources) {
  std::vector<Rounding> roundings(pairs.size());
  std::mutex mutex;
  stream_tiles(pairs, tiling, resources, [&](const PairedTile& tile) {
    TileRounding(pairs[tile.pair], tile, scale_limits[tile.pair])
        .add_to(roundings[tile.pair], mutex);
  });
  return roundings;
}

}  // namespace

std::vector<Rounding> measure_roundings(std::vector<Pair> pairs, Tiling tiling,
                                        const Resources& resources) {
  std::map<const Tensor*, Tensor> exact;
  for (Pair& pair : pairs) {
    for (const Tensor** tensor : {&pair.subject.tensor, &pair.reference.tensor}) {
      const auto [entry, is_new] = exact.try_emplace(*tensor);
      if (is_new) entry->second = unrounded(**tensor);
      *tensor = &entry->second;
    }
  }
  std::vector<Rounding> roundings =
      measure(pairs, std::vector(pairs.size(), INFINITY), tiling, resources);
  for (size_t i = 0; i < pairs.size(); ++i) {
    const Coding coding = as_quantized(*pairs[i].subject.tensor)->scales().coding;
    const RoundingCounts counts = roundings[i].counts;
    const float needed = counts.largest_original / half_step_of(coding).largest_code;
    const float limit = needed * coarseness_limit(coding);
    if (counts.beyond > 0 || counts.largest_scale <= limit) continue;
    roundings[i] = measure({pairs[i]}, {limit}, tiling, resources)[0];
    roundings[i].coarseness = counts.largest_scale / needed;
  }
  return roundings;
}

}  // namespace tensorferry
