#pragma once

#include <bit>
#include <cstdint>
#include <string>

namespace tensorferry {

// What a global_parameter_scale, which is a power of two, multiplies a base_ size by.
inline int64_t scale_factor(int64_t scale, const std::string& key) {
  // The doublings go to the heads and the MLP, the hidden size and the depth, in turn.
  int turn = 2;
  if (key == "base_emb_dim") turn = 1;
  if (key == "base_num_decoder_layers") turn = 0;
  return int64_t{1} << ((std::countr_zero(static_cast<uint64_t>(scale)) + turn) / 3);
}

// The setting that sizes a mesh axis at the level "ici" or "dcn".
inline std::string parallelism_key(const std::string& level, std::string axis) {
  if (axis == "stage") axis = "pipeline";
  if (axis == "model") axis = "tensor";
  return level + "_" + axis + "_parallelism";
}

}  // namespace tensorferry
