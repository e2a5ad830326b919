#include "base/json.h"

#include "base/encoding.h"

namespace tensorferry {
namespace {

// Deeper values would overflow the stack when they are copied or printed.
constexpr int kMostDepth = 200;

std::string to_strict_json(std::string_view text, std::string_view origin) {
  std::string strict;
  strict.reserve(text.size());
  int depth = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      const size_t start = i++;
      while (i < text.size() && text[i] != '"') i += text[i] == '\\' ? 2 : 1;
      strict += text.substr(start, i + 1 - start);
      continue;
    }
    if (c == ']' || c == '}') --depth;
    if ((c == '[' || c == '{') && ++depth > kMostDepth) {
      fail("{} is nested more than {} levels deep.", origin, kMostDepth);
    }
    std::string_view replacement = text.substr(i, 1);
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (c == word[0] && text.substr(i).starts_with(word)) {
        replacement = "null";
        i += word.size() - 1;
      }
    }
    strict += replacement;
  }
  return strict;
}

}  // namespace

Json parse_json(std::string_view text, std::string_view origin) {
  try {
    return Json::parse(to_strict_json(to_utf8(text, origin), origin));
  } catch (const Json::exception& error) {
    // The parser goes on to quote the text it last read, which may be a secret.
    std::string_view what = error.what();
    what = what.substr(what.find(']') + 2);
    fail("{} is not valid JSON: {}.", origin, what.substr(0, what.find("; last read")));
  }
}

Json parse_json_object(std::string_view text, std::string_view origin) {
  Json value = parse_json(text, origin);
  if (!value.is_object()) fail("{} must hold a JSON object, not {}.", origin, value.type_name());
  return value;
}

std::string format_json(const Json& value) {
  return value.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

const Json& member(const Json& object, const std::string& key) {
  static const Json null;
  const auto found = object.find(key);
  return found == object.end() ? null : *found;
}

Shape json_shape(const Json& list, std::string_view origin) {
  const auto is_count = [](const Json& item) {
    return item.is_number_integer() && item.get<int64_t>() >= 0;
  };
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), is_count)) {
    fail("{} is malformed: {} is not a list of whole numbers.", origin, list.dump());
  }
  return list.get<Shape>();
}

}  // namespace tensorferry
