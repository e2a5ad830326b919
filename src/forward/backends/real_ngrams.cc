// The real back end's embedding of n-grams.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "forward/backends/real_backend.h"
#include "kernels/activations.h"
#include "model/blocks/ngram_embedding.h"

namespace tensorferry {
namespace {

// Token by token from `first` on, the row of each head. What lies before an end token, or before
// the start, counts as that token.
Shape ngram_rows(const Tokens& tokens, int64_t first, const Architecture& a) {
  const NgramEmbedding& own = *a.ngram_embedding;
  const NgramHashes hashes = ngram_hashes(a);
  Shape rows;
  for (int64_t position = first; position < std::ssize(tokens); ++position) {
    uint64_t hash = 0;
    bool has_ended = false;
    for (int64_t back = 0; back < own.ngram_size; ++back) {
      has_ended |= back > position || (back > 0 && tokens[position - back] == own.eos_token_id);
      hash ^= static_cast<uint64_t>(has_ended ? own.eos_token_id : tokens[position - back]) *
              hashes.multipliers[back];
      for (int64_t head = (back - 1) * own.heads_per_ngram;
           back > 0 && head < back * own.heads_per_ngram; ++head)
        rows.push_back(hashes.offsets[head] + static_cast<int64_t>(hash % hashes.sizes[head]));
    }
  }
  return rows;
}

}  // namespace

Value RealBackend::embed_ngrams(const std::vector<Param>& table, const Architecture& a) {
  Tokens all = earlier_tokens_;
  all.insert(all.end(), tokens_.begin(), tokens_.end());
  const Shape rows = ngram_rows(all, position_, a);
  const int64_t width = table[0].inputs[0];
  Value out = make_value(std::ssize(tokens_), {a.ngram_embedding->heads() * width});
  int64_t start = 0;
  for (const Param& part : table) {
    store_.for_each_tile(part, [&](const ParamStore::Tile& tile) {
      const float* loaded = nullptr;
      for (int64_t i = 0; i < std::ssize(rows); ++i) {
        const int64_t row = rows[i] - start - tile.first;
        if (row < 0 || row >= tile.count) continue;
        if (loaded == nullptr) loaded = tile.load();
        std::copy_n(loaded + row * width, width, out.data() + i * width);
      }
    });
    start += part.outputs[0];
  }
  if (*std::max_element(rows.begin(), rows.end()) < start) return out;
  throw ShapeError("shape-mismatch", fmt::format("the n-grams' table has only {} rows", start),
                   "Correct ngram_vocab_size_base.", table[0].tensor->name);
}

// The agreement is the signed root of their scaled product.
Value RealBackend::gate_by_agreement(const Value& key, const Value& query, const Value& value) {
  constexpr float kLeastProduct = 1e-6F;
  const int64_t size = value.width();
  const int64_t streams = key.width() / size;
  Value out = make_value(key.tokens(), {key.width()});
  for (int64_t at = 0; at < key.tokens() * streams; ++at) {
    const float* own = key.data() + at * size;
    const float product = std::inner_product(own, own + size, query.data() + at * size, 0.0F) /
                          std::sqrt(static_cast<float>(size));
    const float gate =
        sigmoid(product == 0 ? 0
                             : std::copysign(std::sqrt(std::max(std::abs(product), kLeastProduct)),
                                             product));
    for (int64_t i = 0; i < size; ++i)
      out.data()[at * size + i] = gate * value.data()[at / streams * size + i];
  }
  return out;
}

}  // namespace tensorferry
