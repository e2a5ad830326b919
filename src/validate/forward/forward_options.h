#pragma once

#include <optional>

#include "model_files/tokens.h"
#include "storage/file.h"

namespace tensorferry {

struct ForwardOptions {
  Tokens tokens;  // By default, 512 drawn from the vocabulary.
  std::optional<double> max_kl;
  Path golden_logits;           // Upstream's .jsonl.
  std::vector<Tokens> prompts;  // To decode from; none unless asked for.
  bool decode = false;          // With no prompts, from the first of the tokens.
  int64_t new_tokens = 16;
  Strings text_prompts;
};

}  // namespace tensorferry
