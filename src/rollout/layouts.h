#pragma once

#include "rollout/shard_stack.h"
#include "rollout/source.h"

// What each sampler holds. A move's source is the tensor's number in `SourceNumbers`.
namespace tensorferry {

// The source's tensors in natural order, which is also that of the stream.
class SourceNumbers {
 public:
  explicit SourceNumbers(const WeightTree& tree);
  size_t of(const Tensor& tensor) const { return numbers_.at(tensor.name); }
  const std::vector<Tensor>& tensors() const { return tensors_; }

 private:
  std::vector<Tensor> tensors_;
  std::map<std::string, size_t> numbers_;
};

struct LayoutContext {
  const RolloutSource& source;
  const RolloutOptions& options;
  SourceNumbers numbers{source.tree};

  // One layer of the tensor that holds `weight`, with MaxText's axes and the tensor's own sizes.
  PlannedTensor layer_of(const Weight& weight, const Weight& unscanned) const;
  // The same from a tree that is not MaxText's.
  PlannedTensor imported(const Weight& weight) const;
};

std::vector<ShardStack> direct_layout(const LayoutContext& context);
std::vector<ShardStack> native_layout(const LayoutContext& context);
std::vector<ShardStack> hf_layout(const LayoutContext& context);
// For the vllm and tpu-inference targets.
std::vector<ShardStack> released_layout(const LayoutContext& context);

// What all of vLLM's layouts start from, still under Hugging Face's names.
std::vector<ShardStack> fused_stacks(const LayoutContext& context);

// What the hf target calls a tensor, from the family's name for it.
std::string exported_name(const Architecture& a, const std::string& name);

// Hugging Face's tensors for those of `weights` that the source has, by name.
std::map<std::string, PlannedTensor> planned_hf_tensors(const LayoutContext& context,
                                                        const std::vector<Weight>& weights);

// The three kernels of routed experts, which both TPU samplers keep with MaxText's axes.
bool is_expert_kernel(const Weight& weight);
std::vector<ShardStack> expert_stacks(const LayoutContext& context);

}  // namespace tensorferry
