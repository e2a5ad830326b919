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

// That of --tokenizer, or else of tokenizer_path, or else the first in `folders`. Without any, the
// error says that `option` needs one for `checkpoint`.
Path choose_tokenizer(const Path& named, const std::string& tokenizer_path,
                      const std::vector<Path>& folders, std::string_view option,
                      const Path& checkpoint);

// With the special tokens that the tokenizer adds, and no chat template.
std::vector<Tokens> encode_texts(const Path& tokenizer, const Strings& texts);
// Without them, since a chat template writes its own.
Tokens encode_chat(const Path& tokenizer, const std::string& text);

// The text that `tokens` add to `prompt`, without special tokens.
std::string decode_continuation(const Path& tokenizer, const Tokens& prompt, const Tokens& tokens);

}  // namespace tensorferry
