#pragma once

#include <cmath>

#include "forward/evaluation.h"

namespace tensorferry {

struct Perplexity {
  double loss = 0;  // The mean, in nats, of every token after the first.
  int64_t tokens = 0;
  int64_t context = 0;  // The most tokens in a window.
  int64_t windows = 0;

  double value() const { return std::exp(loss); }
  // "on 9,000 tokens, in 3 windows of up to 4,096".
  std::string extent() const;
};

// The first token is never predicted.
inline constexpr int64_t kLeastScoredTokens = 2;
// `origin` is the file or the option that gave them.
void require_enough_tokens(const Tokens& tokens, const std::string& origin);

// How many of `tokens` tokens the model can run at once: no more than its context length, if that
// is known, or than fit in memory. A note says which of those cuts the text. `stated_length` is for
// a model that has no config.json.
int64_t choose_context(const KnownModel& known, std::optional<int64_t> stated_length,
                       int64_t tokens, const Resources& resources, Notes& notes);

// Each window starts afresh with the last token of the one before, so that every token after the
// first is predicted once. Throws a ShapeError if the logits are not finite.
Perplexity measure_perplexity(const KnownModel& known, const Tokens& tokens, int64_t context,
                              const Resources& resources);

}  // namespace tensorferry
