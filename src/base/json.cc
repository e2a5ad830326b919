#include "base/json.h"

#include "base/encoding.h"
#include "base/json_members.h"
#include "base/limits.h"

namespace tensorferry {
namespace {

constexpr std::pair<std::string_view, std::string_view> kPythonWords[] = {
    {"NaN", "null"},  {"Infinity", "null"}, {"-Infinity", "null"},
    {"None", "null"}, {"True", "true"},     {"False", "false"}};

// The closing quote is the first that follows an even number of backslashes.
size_t end_of_string(std::string_view text, size_t quote) {
  while ((quote = text.find('"', quote + 1)) != std::string_view::npos) {
    if ((quote - text.find_last_not_of('\\', quote - 1)) % 2 == 1) return quote;
  }
  return text.size();
}

// Also refuses what would be too large or too deep once it is parsed. Text that has to change is
// kept in `changed`.
std::string_view to_strict_json(std::string_view text, std::string_view origin,
                                std::string& changed) {
  const bool may_have_mark = !text.empty() && static_cast<uint8_t>(text[0]) >= 0x80;
  if (may_have_mark) text = changed = to_utf8(text, origin);
  std::string strict;
  size_t copied = 0;
  int64_t depth = 0;
  int64_t values = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      i = end_of_string(text, i);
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
  return changed = std::move(strict.append(text, copied));
}

[[noreturn]] void fail_invalid_json(const std::exception& error, std::string_view origin) {
  // The parser goes on to quote the text it last read, which may be a secret.
  std::string_view what = error.what();
  what = what.substr(what.find(']') + 2);
  fail("{} is not valid JSON: {}.", origin, what.substr(0, what.find("; last read")));
}

Json required_object(Json value, std::string_view origin) {
  if (!value.is_object()) fail("{} must hold a JSON object, not {}.", origin, value.type_name());
  return value;
}

// Builds a tree from the parser's events, but for the members that it hands over.
class MemberParser {
 public:
  MemberParser(std::string_view origin, const std::optional<std::string>& within,
               const MemberVisitor& visit, Json& root)
      : origin_(origin), within_(within), visit_(visit), root_(root), next_(&root) {}

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(const std::string& value) { return add(value); }
  bool binary(const Json::binary_t& value) { return add(value); }
  bool start_array(size_t /*size*/) { return open(Json::value_t::array); }
  bool end_array() { return close(); }
  bool start_object(size_t /*size*/) { return open(Json::value_t::object); }
  bool end_object() { return close(); }

  bool key(const std::string& name) {
    if (open_.back() == visited_) {
      name_ = name;
      next_ = &member_;
      return true;
    }
    next_ = &(*open_.back())[name];
    if (open_.back() != &root_ || name != within_) return true;
    if (visited_ != nullptr) fail("{} lists {} twice. Save the file again.", origin_, name);
    visited_ = next_;
    return true;
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const std::exception& error) const {
    fail_invalid_json(error, origin_);
  }

 private:
  Json& place(Json value) {
    if (!open_.empty() && open_.back()->is_array())
      return open_.back()->emplace_back(std::move(value));
    return *next_ = std::move(value);
  }
  bool add(Json value) {
    place(std::move(value));
    return end_value();
  }
  bool open(Json::value_t type) {
    open_.push_back(&place(Json(type)));
    return true;
  }
  bool close() {
    open_.pop_back();
    return end_value();
  }
  bool end_value() {
    if (!open_.empty() && open_.back() == visited_ && visited_->is_object())
      visit_(std::move(name_), std::move(member_));
    return true;
  }

  std::string_view origin_;
  const std::optional<std::string>& within_;
  const MemberVisitor& visit_;
  Json& root_;
  Json* next_;  // Where the value of the last key goes.
  const Json* visited_ = within_ ? nullptr : &root_;
  std::vector<Json*> open_;
  std::string name_;
  Json member_;
};

}  // namespace

Json parse_json(std::string_view text, std::string_view origin) {
  std::string changed;
  try {
    return Json::parse(to_strict_json(text, origin, changed));
  } catch (const Json::exception& error) {
    fail_invalid_json(error, origin);
  }
}

Json parse_json_object(std::string_view text, std::string_view origin) {
  return required_object(parse_json(text, origin), origin);
}

Json parse_json_members(std::string_view text, std::string_view origin,
                        const std::optional<std::string>& within, const MemberVisitor& visit) {
  std::string changed;
  Json rest;
  MemberParser parser(origin, within, visit, rest);
  Json::sax_parse(to_strict_json(text, origin, changed), &parser);
  return required_object(std::move(rest), origin);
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
