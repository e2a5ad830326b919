#include "base/json.h"

#include "base/encoding.h"
#include "base/limits.h"

namespace tensorferry {
namespace {

constexpr std::pair<std::string_view, std::string_view> kPythonWords[] = {
    {"NaN", "null"},  {"Infinity", "null"}, {"-Infinity", "null"},
    {"None", "null"}, {"True", "true"},     {"False", "false"}};

// Also refuses what would be too large or too deep once it is parsed.
std::string to_strict_json(std::string text, std::string_view origin) {
  std::string strict;
  size_t copied = 0;
  int64_t depth = 0;
  int64_t values = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      for (++i; i < text.size() && text[i] != '"';) i += text[i] == '\\' ? 2 : 1;
    } else if (c == ']' || c == '}') {
      --depth;
    } else if (c == '[' || c == '{' || c == ',') {
      require_at_most(depth += c == ',' ? 0 : 1, kMaxJsonDepth, "nested levels", origin);
      require_at_most(++values, kMaxJsonValues, "values", origin);
    } else if (c == '-' || (c >= 'A' && c <= 'Z')) {
      for (const auto& [word, spelling] : kPythonWords) {
        if (text.compare(i, word.size(), word) != 0) continue;
        strict.append(text, copied, i - copied).append(spelling);
        copied = i + word.size();
        i = copied - 1;
        break;
      }
    }
  }
  if (copied == 0) return text;
  return strict.append(text, copied);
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
  require_at_most(std::ssize(list), kMaxAxes, "axes", origin);
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), is_count)) {
    fail("{} is malformed: {} is not a list of whole numbers.", origin, list.dump());
  }
  return list.get<Shape>();
}

}  // namespace tensorferry
