#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace tensorferry {

inline float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

// In place. A NaN among the values makes them all NaN.
void softmax(float* values, int64_t count);

// out = up * x * sigmoid(linear * x + cubic * x^3), which is SiLU, or GELU's tanh form.
void sigmoid_gate(const float* x, const float* up, float* out, int64_t count, float linear,
                  float cubic);

// out = x / sqrt(mean(x^2) + epsilon) * gains.
void rms_normalize(const float* x, const float* gains, float* out, int64_t count, double epsilon);

inline float softplus(float x) { return std::max(x, 0.0F) + std::log1p(std::exp(-std::abs(x))); }

}  // namespace tensorferry
