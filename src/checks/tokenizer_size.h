#pragma once

#include <optional>

#include "storage/file.h"

namespace tensorferry {

// One more than the highest id of a local tokenizer: a folder, tokenizer.json, vocab.json, or a
// SentencePiece or tiktoken file. Nothing if `path` holds none of them.
std::optional<int64_t> tokenizer_size(const Path& path);

}  // namespace tensorferry
