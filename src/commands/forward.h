#pragma once

#include <memory>

#include "base/buffer.h"
#include "commands/arguments.h"
#include "formats/tensor.h"
#include "forward/perplexity.h"
#include "model_files/tokens.h"

namespace tensorferry {

struct LogitsArguments : WeightsArguments {
  Given tokens;
  Given output;
};

struct SavedLogits {
  Path file;
  Shape shape;
};

// Writes them to `output` range by range, so that they are never held whole.
SavedLogits save_logits(const LogitsArguments& arguments, Notes& notes);

// Float32 of [1, tokens, vocabulary].
struct LogitsInMemory {
  Shape shape;
  std::shared_ptr<Buffer> values;
};

LogitsInMemory compute_logits(const LogitsArguments& arguments, Notes& notes);

struct GenerateArguments : WeightsArguments {
  Given tokens;
  Given prompt;
  Given tokenizer;
  Given max_tokens;
  bool no_stop = false;
  bool chat = false;
};

struct Generation {
  Tokens prompt;
  Tokens tokens;
  std::optional<std::string> text;  // Of the new tokens, if the prompt was text.
};

Generation run_generation(const GenerateArguments& arguments, Notes& notes);
std::string format_generation_json(const Generation& generation);

struct PerplexityArguments : WeightsArguments {
  Given text;  // A file.
  Given tokens;
  Given tokenizer;
  Given context;
};

Perplexity run_perplexity(const PerplexityArguments& arguments, Notes& notes);
std::string format_perplexity_json(const Perplexity& perplexity);

}  // namespace tensorferry
