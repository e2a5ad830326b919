#include "lora/merge.h"

#include <set>

#include "base/error.h"

namespace tensorferry {
namespace {

// Gathers what happens to each tensor of a base.
class Merge {
 public:
  Merge(KnownModel& known, const Adapter& adapter)
      : tree_(known.tree), adapter_(adapter), weights_(known.model) {}

  void add(LoraUpdate update) {
    const std::optional<Weight> kernel = weights_.find(update.weight);
    Shape block(update.a.block.begin(), update.a.block.end() - 1);
    for (size_t axis = 0; axis < block.size(); ++axis) block[axis] *= update.b.block[axis];
    if (!kernel || kernel->block != block || kernel->location(tree_.side).name.empty() ||
        (kernel->takes_folded_norm && tree_.side == Side::kMaxText)) {
      fail(
          "{} in {} cannot be added to any weight of {} as that is stored. Convert the base to the "
          "format that the adapter was trained in, and give the result as --base.",
          update.a.tensor.name, adapter_.path.string(), tree_.checkpoint.path.string());
    }
    TensorChanges* changes = changes_of(*kernel);
    if (changes == nullptr) return;
    const TensorChanges::Place place{block, kernel->location(tree_.side).placement,
                                     update.fold_for(*kernel, tree_.side)};
    const FactorReader::Request a = reader_->announce(update.a);
    const FactorReader::Request b = reader_->announce(update.b);
    changes->added.push_back({place, std::move(update), a, b});
  }

  void finish() {
    for (auto& [tensor, changes] : changes_) {
      changes.reader = reader_;
      *tensor = merged_tensor(*tensor, std::move(changes));
    }
  }

 private:
  // Whoever checks the tree's shapes reports a weight that is absent or does not fit.
  TensorChanges* changes_of(const Weight& weight) {
    const WeightLocation& location = weight.location(tree_.side);
    auto& part = is_tower(location.name) ? tree_.vision : tree_.tensors;
    const auto found = part.find(location.name);
    if (found == part.end() || found->second.shape != location.shape ||
        !is_plain_float(found->second.dtype))
      return nullptr;
    return &changes_[&found->second];
  }

  WeightTree& tree_;
  const Adapter& adapter_;
  WeightIndex weights_;
  std::shared_ptr<FactorReader> reader_ = std::make_shared<FactorReader>();
  std::map<Tensor*, TensorChanges> changes_;
};

// "4", or "2 to 8".
template <typename Number>
std::string span_of(const std::set<Number>& numbers) {
  const auto first = static_cast<double>(*numbers.begin());
  const auto last = static_cast<double>(*numbers.rbegin());
  return first == last ? fmt::format("{:g}", first) : fmt::format("{:g} to {:g}", first, last);
}

}  // namespace

void merge_adapter(KnownModel& known, const Adapter& adapter, Notes& notes) {
  if (adapter.empty()) return;
  Merge merge(known, adapter);
  std::set<int64_t> ranks;
  std::set<double> scales;
  for (LoraUpdate& update : adapter.updates(known.model)) {
    ranks.insert(update.a.rank());
    scales.insert(update.scale);
    merge.add(std::move(update));
  }
  merge.finish();
  if (ranks.empty()) return;
  notes.say(fmt::format("merging LoRA factors of rank {} into {}, with a scale of {}.",
                        span_of(ranks), count_of(adapter.factors.size() / 2, "kernel"),
                        span_of(scales)));
}

}  // namespace tensorferry
