// The real back end's attention, and what it does to queries and keys by their position.

#include <algorithm>
#include <cmath>

#include "forward/backends/real_backend.h"
#include "forward/backends/rope.h"
#include "kernels/activations.h"
#include "kernels/matmul.h"

namespace tensorferry {
namespace {

// Queries that attend at once: enough for a good product, few enough to skip the future.
constexpr int64_t kQueryBlock = 128;
// Far enough below any score that a softmax gives it nothing.
constexpr float kMasked = -1e30F;

// A softmax over [first, end), and zeros elsewhere. A sink takes its share, and is then dropped;
// there must be room for it at `end`.
void masked_softmax(float* scores, int64_t count, int64_t first, int64_t end, float cap,
                    const float* sink) {
  for (int64_t i = first; cap != 0 && i < end; ++i) scores[i] = cap * std::tanh(scores[i] / cap);
  if (sink != nullptr) scores[end] = *sink;
  softmax(scores + first, end - first + (sink == nullptr ? 0 : 1));
  std::fill(scores, scores + first, 0.0F);
  std::fill(scores + end, scores + count, 0.0F);
}

// Masks all of `count` scores but those that one query's selection numbers, which is sorted.
void keep_selected(float* scores, int64_t count, const Attention& how, int64_t query) {
  const float* next = how.selected.data() + query * how.selected.width();
  const float* const end = next + how.selected.width();
  for (int64_t block = 0; block < count / how.block_size; ++block) {
    if (next != end && *next == static_cast<float>(block)) {
      ++next;
    } else {
      std::fill_n(scores + block * how.block_size, how.block_size, kMasked);
    }
  }
}

void rotate_head(const float* x, const std::vector<float>& cosines, const std::vector<float>& sines,
                 bool pairs, float* out) {
  const int64_t count = std::ssize(cosines);
  const int64_t partner = pairs ? 1 : count;
  for (int64_t pair = 0; pair < count; ++pair) {
    const int64_t at = pairs ? 2 * pair : pair;
    const float own = x[at];
    const float other = x[at + partner];
    out[at] = own * cosines[pair] - other * sines[pair];
    out[at + partner] = other * cosines[pair] + own * sines[pair];
  }
}

int64_t earliest_key(const Attention& how, int64_t position) {
  if (how.window == 0) return 0;
  return how.is_chunked ? position - position % how.window
                        : std::max<int64_t>(0, position - how.window + 1);
}

}  // namespace

const float* RealBackend::with_earlier(const Value& x, std::vector<float>& kept) const {
  if (!caches_) return x.data();
  kept.insert(kept.end(), x.data(), x.data() + element_count(x.shape));
  return kept.data();
}

Value RealBackend::rotate(const Value& x, const Rotation& how) {
  const int64_t head = x.shape.back();
  const int64_t width = x.width();
  const std::vector<double> frequencies = rope_frequencies(*how.rope, how.width);
  const double gain = rope_gain(*how.rope);
  Value out = make_value(x.tokens(), x.features());
  over_tokens(x, [&](int64_t first, int64_t end) {
    if (how.width < head)
      std::copy(x.data() + first * width, x.data() + end * width, out.data() + first * width);
    std::vector<float> cosines(how.width / 2);
    std::vector<float> sines(how.width / 2);
    for (int64_t token = first; token < end; ++token) {
      const int64_t position = (position_ / how.compress_ratio + token) * how.compress_ratio;
      for (int64_t pair = 0; pair < how.width / 2; ++pair) {
        // In float32, as both frameworks have it.
        const float angle = static_cast<float>(position) * static_cast<float>(frequencies[pair]);
        cosines[pair] = static_cast<float>(gain * std::cos(angle));
        sines[pair] = static_cast<float>((how.is_inverse ? -gain : gain) * std::sin(angle));
      }
      for (int64_t at = token * width + how.first; at < (token + 1) * width; at += head)
        rotate_head(x.data() + at, cosines, sines, how.pairs, out.data() + at);
    }
  });
  return out;
}

Value RealBackend::tune_temperature(const Value& query, const TemperatureTuning& how) {
  Value out = make_value(query.tokens(), query.features());
  const int64_t width = query.width();
  for (int64_t token = 0; token < query.tokens(); ++token) {
    const int64_t steps = (position_ + token + 1) / how.floor_scale;
    const auto factor = static_cast<float>(1 + how.scale * std::log1p(steps));
    const float* row = query.data() + token * width;
    std::transform(row, row + width, out.data() + token * width,
                   [&](float value) { return value * factor; });
  }
  return out;
}

Value RealBackend::attend(const Value& query, const Value& key, const Value& value,
                          const Attention& how) {
  const AttentionInputs inputs{query, key, value, how};
  // With a cache it depends on earlier calls too.
  return caches_ ? compute(inputs) : once(inputs);
}

// A row of scores has the keys in reach, then the compressed entries, and then room for a sink.
Value RealBackend::compute(const AttentionInputs& inputs) {
  const Value& query = inputs.query;
  const Value& key = inputs.key;
  const Value& value = inputs.value;
  const Attention& how = inputs.how;
  Cache& cache = cache_[how.layer];
  const float* keys = with_earlier(key, cache.keys);
  const float* values = with_earlier(value, cache.values);
  const bool compresses = how.compress_ratio > 0;
  const float* entries = compresses ? with_earlier(how.compressed, cache.compressed) : nullptr;
  const int64_t heads = query.shape[2];
  const int64_t size = query.shape[3];
  const int64_t value_size = value.shape[3];
  const auto scale = static_cast<float>(how.scale);
  const auto cap = static_cast<float>(how.cap);
  const std::vector<float> sinks =
      how.sinks ? store_.read_vector(*how.sinks) : std::vector<float>();
  Value out = make_value(query.tokens(), {heads, value_size});
  const auto attend_block = [&](int64_t item, int /*thread*/) {
    const int64_t head = item % heads;
    const int64_t kv_head = head / (heads / key.shape[2]);
    const int64_t first = item / heads * kQueryBlock;
    const int64_t rows = std::min(kQueryBlock, query.tokens() - first);
    const int64_t from = earliest_key(how, position_ + first);
    const int64_t span = position_ + first + rows - from;
    const int64_t extra = compresses ? (position_ + first + rows) / how.compress_ratio : 0;
    const int64_t stride = span + extra + 1;
    const Matrix queries{query.data() + first * query.width() + head * size, query.width()};
    const float* sink = sinks.empty() ? nullptr : &sinks[head];
    std::vector<float> scores(rows * stride);
    matmul(queries, {keys + from * key.width() + kv_head * size, key.width(), true}, scores.data(),
           stride, rows, span, size, scale);
    if (extra > 0)
      matmul(queries, {entries, size, true}, &scores[span], stride, rows, extra, size, scale);
    for (int64_t row = 0; row < rows; ++row) {
      float* own = &scores[row * stride];
      const int64_t position = position_ + first + row;
      int64_t end = position + 1 - from;
      if (compresses) {
        std::fill(own + end, own + span, kMasked);
        end = span + (position + 1) / how.compress_ratio;
      }
      const int64_t start = compresses ? span : 0;
      if (how.selected.memory) keep_selected(own + start, end - start, how, first + row);
      masked_softmax(own, span + extra, earliest_key(how, position) - from, end, cap, sink);
    }
    float* result = out.data() + first * out.width() + head * value_size;
    matmul({scores.data(), stride},
           {values + from * value.width() + kv_head * value_size, value.width()}, result,
           out.width(), rows, value_size, span);
    if (extra == 0) return;
    std::vector<float> recalled(rows * size);
    matmul({&scores[span], stride}, {entries, size}, recalled.data(), size, rows, size, extra);
    for (int64_t i = 0; i < rows * size; ++i)
      result[i / size * out.width() + i % size] += recalled[i];
  };
  store_.pool().parallel_for(heads * ceil_div(query.tokens(), kQueryBlock), attend_block);
  return out;
}

}  // namespace tensorferry
