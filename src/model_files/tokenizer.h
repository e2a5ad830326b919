#pragma once

#include <string>
#include <vector>

#include "base/text.h"
#include "model_files/tokens.h"
#include "storage/file.h"

// Text to ids and back, by Hugging Face's `tokenizers`.
namespace tensorferry {

// The first tokenizer.json among these files and folders; empty if there is none.
Path find_tokenizer(const std::vector<Path>& places);

// With the special tokens that the tokenizer adds, and no chat template.
std::vector<Tokens> encode_texts(const Path& tokenizer, const Strings& texts);

// The text that `tokens` add to `prompt`, without special tokens.
std::string decode_continuation(const Path& tokenizer, const Tokens& prompt, const Tokens& tokens);

}  // namespace tensorferry
