#include "model_files/tokens.h"

#include "base/error.h"
#include "base/text.h"

namespace tensorferry {

Tokens parse_tokens(const std::string& text, const std::string& setting) {
  std::string plain = text;
  for (const char* separator : {" ", "\n", "[", "]"}) plain = replace_all(plain, separator, ",");
  Tokens tokens;
  for (const std::string& word : split(plain, ',')) {
    if (word.empty()) continue;
    if (!is_digits(word) || word.size() > 18)
      fail("{}: '{}' is not a token id. Give ids such as 1,2,3.", setting, word);
    tokens.push_back(std::stoll(word));
  }
  if (tokens.empty()) fail("{} is empty. Give ids such as 1,2,3.", setting);
  return tokens;
}

std::string format_tokens(const Tokens& tokens) {
  Strings words;
  for (const int64_t token : tokens) words.push_back(std::to_string(token));
  return join(words, ",");
}

}  // namespace tensorferry
