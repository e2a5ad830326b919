// The real back end's indexer and compressor.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "forward/backends/real_backend.h"
#include "kernels/activations.h"
#include "kernels/matmul.h"

namespace tensorferry {
namespace {

// The leader's choices count as `slack` times the scores' root mean square higher.
void favour_keys(std::span<const float> chosen, double slack, std::vector<float>& scores) {
  const double squares = std::inner_product(scores.begin(), scores.end(), scores.begin(), 0.0);
  const auto bonus =
      static_cast<float>(slack * std::sqrt(squares / static_cast<double>(scores.size())));
  for (const float key : chosen) {
    if (key >= 0 && key < static_cast<float>(scores.size()))
      scores[static_cast<size_t>(key)] += bonus;
  }
}

}  // namespace

std::vector<float> RealBackend::read_table(const Param& table) {
  const int64_t width = table.inputs[0];
  std::vector<float> rows(table.outputs[0] * width);
  store_.for_each_tile(table, [&](const ParamStore::Tile& tile) {
    std::copy_n(tile.load(), tile.count * width, &rows[tile.first * width]);
  });
  return rows;
}

// The frameworks also scale the scores, which changes no choice.
Value RealBackend::select_keys(const IndexerInputs& in) {
  const float* keys = with_earlier(in.keys, cache_[in.layer].indexer_keys);
  const int64_t heads = in.query.shape[2];
  const int64_t size = in.query.shape[3];
  const int64_t tokens = in.query.tokens();
  const int64_t width = std::clamp<int64_t>((position_ + tokens) / in.compress_ratio, 1, in.top_k);
  const Value* led =
      leader_ != nullptr && leader_->selected_.memory && leader_->selected_.tokens() == tokens
          ? &leader_->selected_
          : nullptr;
  Value out = make_value(tokens, {width});
  store_.pool().parallel_for(tokens, [&](int64_t token, int /*thread*/) {
    const int64_t count = (position_ + token + 1) / in.compress_ratio;
    std::vector<int64_t> chosen(std::min(count, width));
    std::iota(chosen.begin(), chosen.end(), 0);
    if (count > width) {
      std::vector<float> products(heads * count);
      matmul({in.query.data() + token * heads * size, size}, {keys, size, true}, products.data(),
             count, heads, count, size);
      std::vector<float> scores(count);
      for (int64_t head = 0; head < heads; ++head) {
        const float weight = in.weights.memory ? in.weights.data()[token * heads + head] : 1;
        for (int64_t key = 0; key < count; ++key)
          scores[key] += weight * std::max(products[head * count + key], 0.0F);
      }
      if (led != nullptr)
        favour_keys({led->data() + token * led->width(), static_cast<size_t>(led->width())}, slack_,
                    scores);
      chosen = best_of(scores, width);
      std::sort(chosen.begin(), chosen.end());
    }
    chosen.resize(width, -1);
    std::transform(chosen.begin(), chosen.end(), out.data() + token * width,
                   [](int64_t key) { return static_cast<float>(key); });
  });
  return selected_ = out;
}

Value RealBackend::pool_blocks(const Value& x, int64_t layer, int64_t block_size) {
  const int64_t width = x.width();
  std::vector<float>& kept = cache_[layer].unpooled;
  const int64_t tokens = x.tokens() + std::ssize(kept) / width;
  const float* rows = with_earlier(x, kept);
  Value out = make_value(tokens / block_size, {width});
  const int64_t used = out.tokens() * block_size * width;
  std::fill_n(out.data(), out.tokens() * width, 0.0F);
  for (int64_t i = 0; i < used; ++i)
    out.data()[i / width / block_size * width + i % width] +=
        rows[i] / static_cast<float>(block_size);
  if (caches_) kept.erase(kept.begin(), kept.begin() + used);
  return out;
}

// Where groups overlap, an entry has the first half of the features of the group before, and the
// second half of its own.
Value RealBackend::compress(const CompressorInputs& in) {
  const int64_t ratio = in.position_bias.outputs[0];
  const int64_t width = in.kv.width();
  const int64_t size = in.overlaps ? width / 2 : width;
  const std::vector<float> bias = read_table(in.position_bias);
  std::vector<float> fresh;
  std::vector<float>& rows =
      caches_ ? recent_[{in.position_bias.layer, in.position_bias.tensor}] : fresh;
  const int64_t first_token = position_ - std::ssize(rows) / (2 * width);
  const Value joined = join(in.kv, in.gate);
  rows.insert(rows.end(), joined.data(), joined.data() + element_count(joined.shape));

  const int64_t first_entry = position_ / ratio;
  const int64_t end_entry = (position_ + in.kv.tokens()) / ratio;
  const auto earliest_token = [&](int64_t entry) {
    return std::max<int64_t>(0, entry - (in.overlaps ? 1 : 0)) * ratio;
  };
  Value out = make_value(end_entry - first_entry, {size});
  store_.pool().parallel_for(out.tokens(), [&](int64_t item, int /*thread*/) {
    const int64_t entry = first_entry + item;
    std::vector<float> gates;
    std::vector<float> values;
    for (int64_t feature = 0; feature < size; ++feature) {
      gates.clear();
      values.clear();
      for (int64_t token = earliest_token(entry); token < (entry + 1) * ratio; ++token) {
        const int64_t column = feature + (token / ratio == entry ? width - size : 0);
        const float* row = &rows[(token - first_token) * 2 * width];
        values.push_back(row[column]);
        gates.push_back(row[width + column] + bias[token % ratio * width + column]);
      }
      softmax(gates.data(), std::ssize(gates));
      out.data()[item * size + feature] =
          std::inner_product(gates.begin(), gates.end(), values.begin(), 0.0F);
    }
  });
  rows.erase(rows.begin(), rows.begin() + (earliest_token(end_entry) - first_token) * 2 * width);
  return out;
}

}  // namespace tensorferry
