#pragma once

#include <optional>

#include "forward/evaluation.h"

namespace tensorferry {

struct Continuation {
  Tokens tokens;
  std::vector<float> margins;  // By how much each token's logit beat the runner-up's.
};

// Greedy, with a KV cache. Ends after `most` tokens, or with one of `stop_ids`. Padding is never
// chosen.
Continuation generate(const KnownModel& known, const Tokens& prompt, int64_t max_tokens,
                      const Tokens& stop_ids, const Resources& resources);

// The ids that end a text, from config.json and generation_config.json. Nothing if neither is at
// hand.
std::optional<Tokens> stop_ids_of(const KnownModel& known);

}  // namespace tensorferry
