#include "lora/merge.h"

#include <set>

#include "base/error.h"
#include "lora/peft_adapter.h"
#include "lora/peft_ends.h"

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
    if (!is_mergeable(kernel) || kernel->block != block) refuse(update.a.tensor);
    TensorChanges* changes = changes_of(*kernel);
    if (changes == nullptr) return;
    const TensorChanges::Place place{block, kernel->location(tree_.side).placement,
                                     update.fold_for(*kernel, tree_.side)};
    const FactorReader::Request a = reader_->announce(update.a);
    const FactorReader::Request b = reader_->announce(update.b);
    changes->added.push_back({place, std::move(update), a, b});
  }

  void replace(Replacement replacement) {
    const std::optional<Weight> weight = weights_.find(replacement.weight);
    if (!is_mergeable(weight)) refuse(replacement.tensor);
    const WeightLocation& location = weight->location(tree_.side);
    // The base's is not read, and may have had another shape or none.
    if (weight->role.is_vocabulary()) {
      const Tensor* old = tree_.find(location.name);
      if (old == nullptr)
        old = tree_.find(weights_.find({-1, Role::kEmbedding})->location(tree_.side).name);
      const DType dtype = (old != nullptr ? *old : replacement.tensor).dtype;
      tree_.tensors[location.name] = {{tree_.stored_name(location.name), dtype, location.shape},
                                      {}};
    }
    TensorChanges* changes = changes_of(*weight);
    if (changes == nullptr) return;
    const Arithmetic fold = tree_.side == Side::kMaxText ? weight->fold.to_maxtext : Arithmetic{};
    changes->replaced.push_back(
        {{weight->block, location.placement, fold}, std::move(replacement)});
  }

  void finish() {
    for (auto& [tensor, changes] : changes_) {
      changes.reader = reader_;
      *tensor = merged_tensor(*tensor, std::move(changes));
    }
  }

 private:
  bool is_mergeable(const std::optional<Weight>& weight) const {
    return weight && !weight->location(tree_.side).name.empty() &&
           !(weight->takes_folded_norm && tree_.side == Side::kMaxText);
  }

  [[noreturn]] void refuse(const Tensor& tensor) const {
    fail(
        "{} in {} cannot be merged into any weight of {} as that is stored. Convert the base to "
        "the format that the adapter was trained in, and give the result as --base.",
        tensor.name, adapter_.path.string(), tree_.checkpoint.path.string());
  }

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

void merge_adapter(KnownModel& known, const Adapter& given, Notes& notes) {
  if (given.empty()) return;
  Adapter adapter = given;
  std::vector<Replacement> replacements;
  if (adapter.peft) {
    replacements = fit_base_to_peft(known, adapter, notes);
    if (const Strings names = left_out_of(adapter, known.model); !names.empty()) {
      notes.warn(fmt::format("leaving out {} of the adapter, such as {}, with their tower.",
                             count_of(names.size(), "tensor"), names[0]));
    }
  }
  Merge merge(known, adapter);
  for (Replacement& replacement : replacements) merge.replace(std::move(replacement));
  std::set<int64_t> ranks;
  std::set<double> scales;
  for (LoraUpdate& update : adapter.updates(known.model)) {
    ranks.insert(update.a.rank());
    scales.insert(update.scale);
    merge.add(std::move(update));
  }
  merge.finish();
  if (!adapter.saved.empty()) {
    notes.say(fmt::format("taking {} whole from the adapter, such as {}.",
                          count_of(adapter.saved.size(), "tensor"), adapter.saved.begin()->first));
  }
  if (ranks.empty()) return;
  notes.say(fmt::format("merging LoRA factors of rank {} into {}, with a scale of {}.",
                        span_of(ranks), count_of(adapter.factors.size() / 2, "kernel"),
                        span_of(scales)));
}

}  // namespace tensorferry
