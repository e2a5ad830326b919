#pragma once

#include <tensorferry/types.h>

namespace tensorferry {

enum class Fp8Scheme : uint8_t {
  kBlocks,    // A scale for each block of 128 by 128.
  kChannels,  // A scale for each output channel.
};

// How an output's kernels are stored in FP8.
struct Quantization {
  std::optional<Fp8Scheme> scheme;
  // Shell patterns for parts of Hugging Face's names. Those modules keep their type.
  Strings unquantized_modules;
};

}  // namespace tensorferry
