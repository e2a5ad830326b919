#pragma once

#include <cstdint>

namespace tensorferry {

// One token, for one head.
struct DeltaToken {
  const float* query = nullptr;
  const float* key = nullptr;
  const float* value = nullptr;
  float decay = 1;
  float strength = 1;
};

// Decays `state`, of [keys, values], moves what it recalls for the key toward the value, and gives
// what it then recalls for the query.
void delta_step(const DeltaToken& token, float* state, int64_t keys, int64_t values, float* out);

}  // namespace tensorferry
