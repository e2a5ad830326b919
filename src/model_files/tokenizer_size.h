#pragma once

#include <optional>

#include "base/notes.h"
#include "model_files/companion_files.h"

namespace tensorferry {

// Each is one more than the highest id.
struct TokenizerSize {
  int64_t vocabulary = 0;
  int64_t with_added_tokens = 0;
};

// Of tokenizer.json, vocab.json, or a SentencePiece or tiktoken file. Nothing if there is none.
std::optional<TokenizerSize> tokenizer_size(const FileSet& files);
// The same for one such file, or for a folder.
std::optional<TokenizerSize> tokenizer_size(const Path& path);

// What is wrong with a tokenizer of `tokens` ids beside an embedding of fewer rows, and the remedy.
std::string larger_tokenizer_text(int64_t tokens, int64_t rows);
std::string larger_tokenizer_fix(int64_t tokens);

// For the files that go with converted weights. A tokenizer that cannot be read is only carried.
void warn_of_larger_tokenizer(const FileSet& files, int64_t rows, Notes& notes);

}  // namespace tensorferry
