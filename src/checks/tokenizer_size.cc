#include "checks/tokenizer_size.h"

#include <algorithm>

#include "base/json.h"
#include "formats/ocdbt_encoding.h"

namespace tensorferry {
namespace {

// The ids of tokenizer.json's model.vocab and added_tokens, or those of a flat vocab.json. Nothing
// is kept, since such a file can take hundreds of megabytes once parsed.
int64_t json_size(const Path& file) {
  const bool is_flat = file.filename() != "tokenizer.json";
  Strings keys(4);
  int64_t size = 0;
  int64_t listed = 0;
  const auto visit = [&](int depth, Json::parse_event_t event, const Json& value) {
    using Event = Json::parse_event_t;
    if (event == Event::key && depth < 4) keys[depth] = value.get<std::string>();
    const bool in_vocab = keys[1] == "model" && keys[2] == "vocab" && depth == 3;
    const bool is_added = keys[1] == "added_tokens" && depth == 3 && keys[3] == "id";
    if (event == Event::value && value.is_number_integer() &&
        (in_vocab || is_added || (is_flat && depth == 1))) {
      size = std::max(size, value.get<int64_t>() + 1);
    }
    // A unigram model lists [piece, score] pairs.
    if (event == Event::array_start && in_vocab) ++listed;
    return event != Event::key && event != Event::value &&
           !(event == Event::array_start && depth >= 3);
  };
  reading_json(file.string(), [&] { return Json::parse(read_file(file), visit); });
  return std::max(size, listed);
}

int64_t model_size(const Path& file) {
  const std::string bytes = read_file(file);
  // tiktoken has a line for each token; SentencePiece is a protocol buffer with a piece in each
  // field 1.
  if (!bytes.starts_with('\n')) return std::count(bytes.begin(), bytes.end(), '\n');
  ocdbt::Decoder decoder(bytes, file);
  int64_t pieces = 0;
  while (decoder.remaining() > 0) {
    pieces += decoder.varint() >> 3 == 1 ? 1 : 0;
    decoder.bytes(decoder.varint());
  }
  return pieces;
}

}  // namespace

std::optional<int64_t> tokenizer_size(const Path& path) {
  if (is_file(path)) return path.extension() == ".json" ? json_size(path) : model_size(path);
  for (const char* name : {"tokenizer.json", "tokenizer.model", "tiktoken.model", "vocab.json"}) {
    if (!is_file(path / name)) continue;
    const Path added = path / "added_tokens.json";
    return std::max(*tokenizer_size(path / name), is_file(added) ? json_size(added) : 0);
  }
  return std::nullopt;
}

}  // namespace tensorferry
