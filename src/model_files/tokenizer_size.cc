#include "model_files/tokenizer_size.h"

#include <algorithm>

#include "base/encoding.h"
#include "base/json.h"
#include "formats/orbax/ocdbt_encoding.h"

namespace tensorferry {
namespace {

constexpr const char* kVocabularyFiles[] = {"tokenizer.json", "tokenizer.model", "tiktoken.model",
                                            "vocab.json"};
constexpr const char* kAddedTokensFile = "added_tokens.json";

// The ids of tokenizer.json's model.vocab and added_tokens, or those of a flat vocab.json. Nothing
// is kept, since such a file can take hundreds of megabytes once parsed.
TokenizerSize json_size(const Path& file) {
  const bool is_flat = file.filename() != "tokenizer.json";
  Strings keys(4);
  int64_t size = 0;
  int64_t added = 0;
  int64_t listed = 0;
  const auto visit = [&](int depth, Json::parse_event_t event, const Json& value) {
    using Event = Json::parse_event_t;
    if (event == Event::key && depth < 4) keys[depth] = value.get<std::string>();
    const bool in_vocab = keys[1] == "model" && keys[2] == "vocab" && depth == 3;
    const bool is_added = keys[1] == "added_tokens" && depth == 3 && keys[3] == "id";
    if (event == Event::value && value.is_number_integer() && value < INT64_MAX) {
      if (in_vocab || (is_flat && depth == 1)) size = std::max(size, value.get<int64_t>() + 1);
      if (is_added) added = std::max(added, value.get<int64_t>() + 1);
    }
    // A unigram model lists [piece, score] pairs.
    if (event == Event::array_start && in_vocab) ++listed;
    return event != Event::key && event != Event::value &&
           !(event == Event::array_start && depth >= 3);
  };
  reading_json(file.string(),
               [&] { return Json::parse(to_utf8(read_file(file), file.native()), visit); });
  return {std::max(size, listed), std::max({size, listed, added})};
}

// A slow tokenizer's added tokens may be listed here alone.
int64_t configured_size(const Path& file) {
  const Json config = parse_json_object(read_file(file), file.string());
  int64_t size = 0;
  for (const auto& token : member(config, "added_tokens_decoder").items()) {
    if (is_digits(token.key()) && token.key().size() < 10)
      size = std::max<int64_t>(size, std::stoll(token.key()) + 1);
  }
  return size;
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

TokenizerSize file_size_in_tokens(const Path& file) {
  if (file.extension() == ".json") return json_size(file);
  const int64_t pieces = model_size(file);
  return {pieces, pieces};
}

}  // namespace

std::optional<TokenizerSize> tokenizer_size(const FileSet& files) {
  for (const char* name : kVocabularyFiles) {
    if (!files.contains(name)) continue;
    TokenizerSize size = file_size_in_tokens(files.at(name));
    int64_t& all = size.with_added_tokens;
    if (files.contains(kAddedTokensFile))
      all = std::max(all, json_size(files.at(kAddedTokensFile)).vocabulary);
    if (files.contains(kTokenizerConfigFile))
      all = std::max(all, configured_size(files.at(kTokenizerConfigFile)));
    return size;
  }
  return std::nullopt;
}

std::optional<TokenizerSize> tokenizer_size(const Path& path) {
  if (is_file(path)) return file_size_in_tokens(path);
  return is_folder(path) ? tokenizer_size(companion_files(path)) : std::nullopt;
}

std::string larger_tokenizer_text(int64_t tokens, int64_t rows) {
  return fmt::format(
      "the tokenizer has {} tokens, but the embedding has only {} rows, so the model cannot read "
      "ids from {} on",
      tokens, rows, rows);
}

std::string larger_tokenizer_fix(int64_t tokens) {
  return fmt::format(
      "Use the tokenizer that the model was trained with. If tokens were added on purpose, resize "
      "the embedding to {} rows and train them.",
      tokens);
}

void warn_of_larger_tokenizer(const FileSet& files, int64_t rows, Notes& notes) {
  try {
    const int64_t tokens = tokenizer_size(files).value_or(TokenizerSize{}).with_added_tokens;
    if (tokens <= rows) return;
    notes.warn(larger_tokenizer_text(tokens, rows) + ". " + larger_tokenizer_fix(tokens));
  } catch (const InputError& error) {
    notes.say(fmt::format("the tokenizer's size was not checked: {}", error.what()));
  }
}

}  // namespace tensorferry
