#include "validate/forward/text_prompts.h"

#include "base/error.h"
#include "model_files/tokenizer.h"
#include "storage/location.h"

namespace tensorferry {

TextPrompts::TextPrompts(Strings texts, const Subject& subject, const Subject* reference,
                         CheckResult& result)
    : texts_(std::move(texts)) {
  if (texts_.empty()) return;
  std::string remedy = "Set tokenizer_path to a folder with tokenizer.json, or give token ids.";
  const auto attempt = [&](const std::string& place) {
    try {
      if (place.empty() || !tokens_.empty()) return;
      tokenizer_.clear();
      tokenizer_ = find_tokenizer({model_path(place)});
      if (!tokenizer_.empty()) tokens_ = encode_texts(tokenizer_, texts_);
    } catch (const EnvironmentError& error) {
      remedy = fmt::format("Here, {}", error.what());
    } catch (const InputError& error) {
      if (!tokenizer_.empty()) throw;
      remedy = fmt::format("Here, {}", error.what());
    }
  };
  attempt(subject.run.text("tokenizer_path"));
  attempt(subject.known.files);
  if (reference != nullptr) attempt(reference->known.files);
  if (tokens_.empty()) {
    result.warning("no-tokenizer", "the text prompts were not decoded: there is no tokenizer",
                   remedy);
  }
}

void TextPrompts::add_text(CheckResult& result) const {
  for (size_t i = 0; i < tokens_.size(); ++i) {
    std::vector<Facts>& rows = result.tables.at("decodes");
    Facts& row = rows[rows.size() - tokens_.size() + i];
    row["prompt_text"] = texts_[i];
    for (const std::string side : {"continuation", "reference_continuation"}) {
      if (!row.contains(side)) continue;
      row[side + "_text"] =
          decode_continuation(tokenizer_, tokens_[i], std::get<Tokens>(row[side]));
    }
  }
}

}  // namespace tensorferry
