// The real back end's residual streams.

#include <algorithm>

#include "forward/backends/real_backend.h"
#include "kernels/activations.h"

namespace tensorferry {
namespace {

// Divides each of the `count` lines of a square matrix by its sum.
void normalize_lines(std::vector<float>& matrix, int64_t count, bool by_row, float epsilon) {
  const int64_t along = by_row ? 1 : count;
  for (int64_t line = 0; line < count; ++line) {
    float* first = &matrix[by_row ? line * count : line];
    float sum = 0;
    for (int64_t i = 0; i < count; ++i) sum += first[i * along];
    for (int64_t i = 0; i < count; ++i) first[i * along] /= sum + epsilon;
  }
}

// Makes the rows and the columns add up to nearly 1. A row says where its stream goes.
std::vector<float> sinkhorn(const float* logits, const HyperConnections& how) {
  const int64_t count = how.streams;
  const auto epsilon = static_cast<float>(how.epsilon);
  std::vector<float> matrix(logits, logits + count * count);
  for (int64_t row = 0; row < count; ++row) softmax(&matrix[row * count], count);
  for (float& weight : matrix) weight += epsilon;
  for (int64_t iteration = 0; iteration < how.sinkhorn_iterations; ++iteration) {
    if (iteration > 0) normalize_lines(matrix, count, true, epsilon);
    normalize_lines(matrix, count, false, epsilon);
  }
  return matrix;
}

void add_times(float weight, const float* x, int64_t count, float* sum) {
  for (int64_t i = 0; i < count; ++i) sum[i] += weight * x[i];
}

}  // namespace

Value RealBackend::collapse_streams(const Value& streams, const Value& pre,
                                    const HyperConnections& how) {
  const int64_t size = streams.width() / how.streams;
  Value out = make_value(streams.tokens(), {size});
  over_tokens(streams, [&](int64_t first, int64_t end) {
    std::fill(out.data() + first * size, out.data() + end * size, 0.0F);
    for (int64_t at = first * how.streams; at < end * how.streams; ++at) {
      add_times(sigmoid(pre.data()[at]) + static_cast<float>(how.epsilon),
                streams.data() + at * size, size, out.data() + at / how.streams * size);
    }
  });
  return out;
}

Value RealBackend::spread_over_streams(const Value& streams, const Value& x, const Value& post,
                                       const Value& res, const HyperConnections& how) {
  const int64_t count = how.streams;
  const int64_t size = x.width();
  // Only the form that does not mix the streams adds its epsilon here.
  const auto least = static_cast<float>(res.memory ? 0 : how.epsilon);
  Value out = make_value(streams.tokens(), streams.features());
  over_tokens(streams, [&](int64_t first, int64_t end) {
    for (int64_t token = first; token < end; ++token) {
      const float* before = streams.data() + token * count * size;
      float* after = out.data() + token * count * size;
      if (res.memory) {
        const std::vector<float> mixes = sinkhorn(res.data() + token * count * count, how);
        std::fill_n(after, count * size, 0.0F);
        for (int64_t i = 0; i < count * count; ++i)
          add_times(mixes[i], before + i / count * size, size, after + i % count * size);
      } else {
        std::copy_n(before, count * size, after);
      }
      for (int64_t stream = 0; stream < count; ++stream) {
        const float weight =
            static_cast<float>(how.magnitude) * sigmoid(post.data()[token * count + stream]) +
            least;
        add_times(weight, x.data() + token * size, size, after + stream * size);
      }
    }
  });
  return out;
}

Value RealBackend::weighted_mean(const std::vector<Value>& values,
                                 const std::vector<Value>& scores) {
  const int64_t size = values[0].width();
  Value out = make_value(values[0].tokens(), {size});
  over_tokens(out, [&](int64_t first, int64_t end) {
    std::fill(out.data() + first * size, out.data() + end * size, 0.0F);
    std::vector<float> weights(values.size());
    for (int64_t token = first; token < end; ++token) {
      for (size_t i = 0; i < values.size(); ++i) weights[i] = scores[i].data()[token];
      softmax(weights.data(), std::ssize(weights));
      for (size_t i = 0; i < values.size(); ++i)
        add_times(weights[i], values[i].data() + token * size, size, out.data() + token * size);
    }
  });
  return out;
}

}  // namespace tensorferry
