#include "plan/kept_scales.h"

#include <algorithm>

#include "formats/overlay.h"
#include "formats/quantized/block_scales.h"
#include "kernels/quantize.h"
#include "plan/groups.h"

namespace tensorferry {
namespace {

// Where the scales of a move's elements lie on one side.
class ScalePlaces {
 public:
  // `blocks` are those whose scales lie together in C order.
  ScalePlaces(const Shape& size, const Placement& placement, const Shape& block, Box blocks)
      : placement_(placement),
        block_(block),
        blocks_(std::move(blocks)),
        steps_(placement.block_strides(size, Shape(block.size(), 1))) {}

  int64_t of(const Shape& element) const {
    int64_t place = 0;
    for (size_t k = 0; k < block_.size(); ++k) {
      int64_t at = placement_.origin[k];
      for (const size_t axis : placement_.axes[k]) at += element[axis] * steps_[axis];
      place = place * blocks_.size[k] + at / block_[k] - blocks_.start[k];
    }
    return place;
  }

 private:
  const Placement& placement_;
  const Shape& block_;
  Box blocks_;
  Shape steps_;
};

// The place of a scale in the output, and in the source.
using ScaleLink = std::pair<int64_t, int64_t>;

// Axes that share no axis of either tensor add to the places independently. So there is a short
// list for each group of axes, and every sum of one entry from each list is a link.
std::vector<std::vector<ScaleLink>> links_of(const Move& move, const ScalePlaces& to,
                                             const ScalePlaces& from) {
  Groups groups(move.block.size());
  for (const Placement* placement : {&move.to, &move.from}) {
    for (const std::vector<size_t>& axes : placement->axes) {
      for (const size_t axis : axes) groups.link(axes[0], axis);
    }
  }
  const Shape zeros(move.block.size(), 0);
  const ScaleLink first(to.of(zeros), from.of(zeros));
  std::vector<std::vector<ScaleLink>> lists = {{first}};
  for (size_t leader = 0; leader < zeros.size(); ++leader) {
    Box elements = Box::whole(move.block);
    for (size_t axis = 0; axis < zeros.size(); ++axis) {
      if (groups.leader(axis) != leader) elements.size[axis] = 1;
    }
    std::vector<ScaleLink>& list = lists.emplace_back();
    Shape element = zeros;
    do {
      const ScaleLink link(to.of(element) - first.first, from.of(element) - first.second);
      if (list.empty() || list.back() != link) list.push_back(link);
    } while (advance(element, elements));
    std::ranges::sort(list);
    list.erase(std::unique(list.begin(), list.end()), list.end());
  }
  return lists;
}

void for_each_link(std::span<const std::vector<ScaleLink>> lists, ScaleLink sum,
                   const std::function<void(ScaleLink)>& visit) {
  if (lists.empty()) return visit(sum);
  for (const ScaleLink& link : lists[0])
    for_each_link(lists.subspan(1), {sum.first + link.first, sum.second + link.second}, visit);
}

Box whole_of(const Move& move, const Placement& placement) {
  return placement.bounds(move.block, Box::whole(move.block));
}

// Whether each block of the output lies within one of the source, and no other move reaches it.
bool keeps_blocks(const Move& move, const Shape& block, const Shape& source_block) {
  for (size_t k = 0; k < block.size(); ++k) {
    if (move.to.origin[k] % block[k] != 0) return false;
    for (const size_t axis : move.to.axes[k]) {
      if (!move.to.pitches.empty() && move.to.pitches[axis] % block[k] != 0) return false;
    }
  }
  const auto places = [&](const Placement& placement, const Shape& own) {
    return ScalePlaces(move.block, placement, own, blocks_of(whole_of(move, placement), own));
  };
  const auto has_two_sources = [](const std::vector<ScaleLink>& list) {
    return std::ranges::adjacent_find(list, {}, &ScaleLink::first) != list.end();
  };
  return std::ranges::none_of(
      links_of(move, places(move.to, block), places(move.from, source_block)), has_two_sources);
}

std::string form_of(const Move& move, const Shape& block, const Shape& source_block) {
  std::string text = format_shape(move.block);
  for (const auto& [placement, own] : {std::pair(&move.to, &block), {&move.from, &source_block}}) {
    for (size_t k = 0; k < own->size(); ++k) {
      const std::vector<size_t>& axes = placement->axes[k];
      text += format_shape({axes.begin(), axes.end()}) +
              format_shape({(*own)[k], placement->origin[k] % (*own)[k]});
    }
    text += format_shape(placement->pitches);
  }
  return text;
}

// It stores nothing, and its overlay gathers the scales of the sources.
class KeptScaleStorage : public TensorStorage,
                         public Overlay,
                         public std::enable_shared_from_this<KeptScaleStorage> {
 public:
  KeptScaleStorage(const Plan& plan, size_t output, Shape block)
      : block_(std::move(block)),
        blocks_(blocks_of(Box::whole(plan.outputs[output].shape), block_)),
        moves_(plan.moves[output]) {
    for (const Move& move : moves_) sources_.push_back(plan.sources[move.source].storage);
  }

  TensorInfo info(const std::string& name) const { return {name, DType::kFloat32, blocks_.size}; }

  void require_present(Notes& notes) const override {
    for (const auto& source : sources_) source->require_present(notes);
  }

  ChunkTable chunks() const override {
    ChunkTable table = plain_tensor(info("scales"), {}).storage->chunks();
    table.overlay = shared_from_this();
    return table;
  }

  int64_t working_bytes(int64_t count) const override {
    return 2 * count * size_of(DType::kFloat32);
  }

  View apply(const View& stored, Buffer& memory) const override {
    const Box& box = stored.box;
    auto* values = reinterpret_cast<float*>(memory.reserve(box.count() * size_of(DType::kFloat32)));
    gather(box, values);
    return View::packed(memory.data(), box);
  }

  // False if a block gets two different scales. Those of padding are 1.
  bool gather(const Box& box, float* values) const {
    std::fill_n(values, box.count(), 1.0F);
    std::vector<bool> is_set(box.count());
    Box elements = box;
    for (size_t k = 0; k < block_.size(); ++k) {
      elements.start[k] *= block_[k];
      elements.size[k] *= block_[k];
    }
    bool agree = true;
    for (size_t i = 0; agree && i < moves_.size(); ++i) {
      const Move& move = moves_[i];
      if (!move.to.reaches(move.block, elements)) continue;
      const BlockScales scales = dynamic_cast<const QuantizedStorage&>(*sources_[i]).scales();
      const ScaleValues source = scales.read(whole_of(move, move.from));
      const ScalePlaces to(move.block, move.to, block_, blocks_);
      const ScalePlaces from(move.block, move.from, scales.block, source.blocks);
      for_each_link(links_of(move, to, from), {0, 0}, [&](ScaleLink link) {
        const std::optional<int64_t> place = place_in(box, link.first);
        if (!place) return;
        const float scale = (*source.values)[link.second];
        agree &= !is_set[*place] || values[*place] == scale;
        is_set[*place] = true;
        values[*place] = scale;
      });
    }
    return agree;
  }

 private:
  std::optional<int64_t> place_in(const Box& box, int64_t number) const {
    int64_t place = 0;
    int64_t stride = 1;
    for (size_t k = box.rank(); k-- > 0; number /= blocks_.size[k]) {
      const int64_t at = number % blocks_.size[k] - box.start[k];
      if (at < 0 || at >= box.size[k]) return std::nullopt;
      place += at * stride;
      stride *= box.size[k];
    }
    return place;
  }

  Shape block_;
  Box blocks_;
  std::vector<Move> moves_;
  std::vector<std::shared_ptr<const TensorStorage>> sources_;  // For each move.
};

}  // namespace

std::optional<Tensor> KeptScales::of(const Plan& plan, size_t output, const Shape& block) {
  bool is_certain = true;
  for (const Move& move : plan.moves[output]) {
    const QuantizedStorage* source = as_quantized(plan.sources[move.source]);
    if (source == nullptr || !move.arithmetic.is_none()) return std::nullopt;
    const BlockScales scales = source->scales();
    if (scales.coding != Coding::kFp8) return std::nullopt;
    const auto [entry, is_new] = keeps_blocks_.try_emplace(form_of(move, block, scales.block));
    if (is_new) entry->second = keeps_blocks(move, block, scales.block);
    is_certain &= entry->second;
  }
  const auto storage = std::make_shared<KeptScaleStorage>(plan, output, block);
  const TensorInfo info = storage->info("the scales of " + plan.outputs[output].name);
  if (is_certain) return Tensor{info, storage};
  // MaxText repeats a scale along an axis that is shorter than a block, so only the values can
  // tell.
  std::vector<float> values(element_count(info.shape));
  if (!storage->gather(Box::whole(info.shape), values.data())) return std::nullopt;
  return Tensor{info, storage};
}

}  // namespace tensorferry
