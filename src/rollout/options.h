#pragma once

#include <tensorferry/quantization.h>

#include <optional>

#include "weight_tree/known_model.h"

namespace tensorferry {

// The model that the sampler runs.
enum class Sampler : uint8_t {
  kDirect,        // MaxText's own, unscanned.
  kNative,        // vLLM's, as MaxText's converter writes it.
  kHf,            // Any that has a loader for Hugging Face's tensors.
  kVllm,          // vLLM 0.36 on a GPU or a CPU.
  kTpuInference,  // vLLM's model in tpu-inference 0.32.
};

// In the order of their enumeration.
Strings sampler_names();
// Whether it is one of vLLM's, whose tensors are Hugging Face's, fused by shard.
inline bool is_vllm(Sampler sampler) {
  return sampler != Sampler::kDirect && sampler != Sampler::kHf;
}

Sampler parse_sampler(const std::string& name);

struct RolloutOptions {
  Sampler sampler = Sampler::kDirect;
  int64_t shards = 1;
  int64_t lanes = 0;          // 0, or 128 to interleave the experts' gate and up within a shard.
  bool pads_down = false;     // The experts' down projection is padded like their gate and up.
  int64_t expert_shards = 0;  // Of an expert's width, where that is not `shards`.
  std::optional<DType> dtype;
  ModelRequest request;
  // The sampler's own tensors. Each must be written exactly once, and gets its own dtype.
  std::optional<std::vector<TensorInfo>> like;
  Quantization quantization;
  std::optional<int64_t> rank;  // Only what this one of the shards holds.
  bool is_in_layer_order = false;
};

// The settings that the user gave, over MaxText's defaults. Those that describe the sampler are
// read from here, never from the source's model.
Settings stated_settings(const ModelRequest& request);

}  // namespace tensorferry
