#include "validate/forward/reach.h"

#include <algorithm>

#include "base/error.h"
#include "base/shape.h"

namespace tensorferry {
namespace {

// A part is made to act on all but this share of the tokens.
constexpr int64_t kReachDivisor = 4;
// Beside a wide window, the few compressed entries would weigh too little to show a fault.
constexpr int64_t kCompressedWindowDivisor = 32;

// A length of a layer that decides where one of its parts begins to act.
struct Span {
  const char* lowered;
  const char* not_reached;
  int64_t* (*of)(LayerSpec&);  // Null for a layer without that part.
  int64_t (*tokens_in_unit)(const LayerSpec&) = [](const LayerSpec&) -> int64_t { return 1; };
};

int64_t* window_of(LayerSpec& layer) { return layer.window > 0 ? &layer.window : nullptr; }

constexpr Span kSpans[] = {
    {"windows", "the sliding window was not reached", window_of},
    {"top-k", "the indexer selected everything",
     [](LayerSpec& layer) { return layer.indexer ? &layer.indexer->top_k : nullptr; },
     [](const LayerSpec& layer) {
       return layer.compressed() != nullptr ? layer.compressed()->compress_ratio
                                            : layer.indexer->block_size;
     }},
    {"the temperature's step", "the attention temperature never changed", [](LayerSpec& layer) {
       return layer.temperature ? &layer.temperature->floor_scale : nullptr;
     }}};

// In tokens. It is 0 if no layer has the part.
int64_t longest(const Span& span, Architecture a) {
  int64_t tokens = 0;
  for (LayerSpec& layer : a.layers) {
    if (const int64_t* length = span.of(layer))
      tokens = std::max(tokens, *length * span.tokens_in_unit(layer));
  }
  return tokens;
}

}  // namespace

Strings bring_within_reach(int64_t tokens, Architecture& subject, Architecture& reference) {
  Strings lowered;
  for (const Span& span : kSpans) {
    // Where only one side has the part, the config check says so, and its true length counts.
    const int64_t theirs = longest(span, reference);
    if (theirs == 0 || longest(span, subject) == 0) continue;
    const bool is_beside_entries =
        span.of == window_of && reference.layers[0].compressed() != nullptr;
    const int64_t wanted =
        ceil_div(tokens, is_beside_entries ? kCompressedWindowDivisor : kReachDivisor);
    const int64_t divisor = ceil_div(theirs, wanted);
    if (divisor == 1) continue;
    for (Architecture* side : {&subject, &reference}) {
      for (LayerSpec& layer : side->layers) {
        if (int64_t* length = span.of(layer)) *length = ceil_div(*length, divisor);
      }
    }
    lowered.push_back(fmt::format("{} divided by {}", span.lowered, divisor));
  }
  return lowered;
}

Strings parts_not_reached(const Architecture& a, int64_t tokens) {
  Strings parts;
  for (const Span& span : kSpans) {
    if (longest(span, a) >= tokens) parts.emplace_back(span.not_reached);
  }
  int64_t coarsest = 0;
  for (const LayerSpec& layer : a.layers) {
    if (layer.compressed() != nullptr)
      coarsest = std::max(coarsest, layer.compressed()->compress_ratio);
  }
  if (coarsest > tokens)
    parts.push_back(fmt::format("the compressor of ratio {} made no entry", coarsest));
  return parts;
}

}  // namespace tensorferry
