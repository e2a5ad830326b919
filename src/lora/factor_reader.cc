#include "lora/factor_reader.h"

#include <algorithm>

#include "base/units.h"
#include "plan/feed.h"

namespace tensorferry {

// A tensor that holds the factors of several layers or experts, or of one.
class FactorReader::Stack {
 public:
  explicit Stack(Tensor tensor) : tensor_(std::move(tensor)) {}

  size_t add(Box box) {
    // Factors that are interleaved share one request.
    if (2 * box.count() > element_count(tensor_.shape)) box = Box::whole(tensor_.shape);
    const auto [entry, is_new] = numbers_.try_emplace({box.start, box.size}, boxes_.size());
    if (is_new) boxes_.push_back(std::move(box));
    return entry->second;
  }

  const Box& box(size_t number) const { return boxes_[number]; }

  void read(size_t number, std::vector<float>& values) {
    Workspace workspace;
    open(workspace);
    values.resize(boxes_[number].count());
    cast_into(feed_->read(number, workspace), tensor_.dtype,
              reinterpret_cast<std::byte*>(values.data()), DType::kFloat32);
  }

 private:
  static constexpr int64_t kShortestRun = 256;
  // A stack that is larger is decoded to scratch.
  static constexpr int64_t kHeldBytes = 256 * kKiB;
  static constexpr int64_t kSlabBytes = 2 * kMiB;

  void open(Workspace& workspace) {
    const std::lock_guard lock(mutex_);
    if (feed_) return;
    demand_ = {tensor_.storage->chunks(), {}};
    for (const Box& box : boxes_) demand_.requests.push_back(demand_.table.to_stored(box));
    if (boxes_.size() == 1 || demand_.suits_direct(kShortestRun)) {
      feed_ = direct_feed(demand_);
      return;
    }
    std::unique_ptr<Feed> feed = demand_.decoded_bytes() <= kHeldBytes
                                     ? memory_feed(demand_)
                                     : scratch_feed(demand_, scratch_folder(), kSlabBytes);
    for (int64_t chunk = 0; chunk < demand_.table.grid.size(); ++chunk) {
      feed->stage(chunk, workspace, [](int64_t) {});
    }
    feed_ = std::move(feed);
  }

  Tensor tensor_;
  std::vector<Box> boxes_;
  std::map<std::pair<Shape, Shape>, size_t> numbers_;
  std::mutex mutex_;
  Demand demand_;
  std::unique_ptr<Feed> feed_;
};

FactorReader::FactorReader() = default;
FactorReader::~FactorReader() = default;

FactorReader::Request FactorReader::announce(const Factor& factor) {
  std::unique_ptr<Stack>& stack = stacks_[factor.tensor.name];
  if (!stack) stack = std::make_unique<Stack>(factor.tensor);
  return {stack.get(), stack->add(factor.placement.bounds(factor.block, Box::whole(factor.block)))};
}

int64_t FactorReader::elements(Request request) {
  return request.stack->box(request.number).count();
}

FactorReader::Held FactorReader::take(Request request) {
  Held held;
  {
    const std::lock_guard lock(mutex_);
    auto found = std::find_if(idle_.begin(), idle_.end(),
                              [&](const Held& one) { return one.request == request; });
    if (found == idle_.end()) found = idle_.begin();
    if (found != idle_.end()) {
      held = std::move(*found);
      idle_.erase(found);
    }
  }
  if (held.request != request) request.stack->read(request.number, held.values);
  held.request = request;
  return held;
}

FactorReader::Values::Values(FactorReader& reader, const Factor& factor, Request request)
    : reader_(reader), held_(reader.take(request)) {
  const Box& box = request.stack->box(request.number);
  const Shape strides = c_strides(box.size);
  data_ = held_.values.data() + offset_in(box, strides, factor.placement.origin);
  strides_ = factor.placement.block_strides(factor.block, strides);
}

FactorReader::Values::~Values() {
  const std::lock_guard lock(reader_.mutex_);
  reader_.idle_.push_back(std::move(held_));
}

}  // namespace tensorferry
