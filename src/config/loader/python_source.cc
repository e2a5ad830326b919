#include "config/loader/python_source.h"

#include <algorithm>

namespace tensorferry {
namespace {

// Classes and aliases that name each other in a ring must not go on for ever.
constexpr int kMaxAliasDepth = 4;

// Just past the string that starts at `at`.
size_t end_of_string(std::string_view text, size_t at) {
  const bool is_triple = text.substr(at, 3) == std::string(3, text[at]);
  const std::string_view quote = text.substr(at, is_triple ? 3 : 1);
  for (at += quote.size(); at < text.size(); ++at) {
    if (text[at] == '\\') {
      ++at;
    } else if (text[at] == quote[0] && text.substr(at).starts_with(quote)) {
      return at + quote.size();
    }
  }
  return text.size();
}

int nesting(char c) {
  if (c == '(' || c == '[' || c == '{') return 1;
  return c == ')' || c == ']' || c == '}' ? -1 : 0;
}

struct Statement {
  size_t indent = 0;
  std::string text;  // Without comments, or any space outside strings.
};

std::vector<Statement> statements_of(std::string_view text) {
  std::vector<Statement> all(1);
  int depth = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    Statement& last = all.back();
    const char c = text[at];
    if (c == '#') {
      at = std::min(text.size(), text.find('\n', at)) - 1;
    } else if (c == '"' || c == '\'') {
      const size_t end = end_of_string(text, at);
      last.text += text.substr(at, end - at);
      at = end - 1;
    } else if (c == '\n' && depth <= 0) {
      last.text.empty() ? last = {} : all.emplace_back();
    } else if (c > ' ') {
      depth += nesting(c);
      last.text += c;
    } else if (last.text.empty()) {
      ++last.indent;
    }
  }
  return all;
}

// Splits outside brackets and strings.
Strings split_outside(std::string_view text, char separator) {
  Strings parts;
  int depth = 0;
  size_t start = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '"' || text[at] == '\'') {
      at = end_of_string(text, at) - 1;
    } else if (depth += nesting(text[at]); depth == 0 && text[at] == separator) {
      parts.emplace_back(text.substr(start, at - start));
      start = at + 1;
    }
  }
  if (start < text.size()) parts.emplace_back(text.substr(start));
  return parts;
}

// What lies between the outer brackets, or quotes.
std::string inside(const std::string& text, const char* opening = "([") {
  const size_t start = text.find_first_of(opening);
  const size_t end = text.find_last_of(")]\"'");
  return start < end && end != std::string::npos ? text.substr(start + 1, end - start - 1) : text;
}

Strings unquoted(Strings items) {
  for (std::string& item : items) item = inside(item, "\"'");
  return items;
}

std::string choices_type(const Strings& items) { return "{" + join(unquoted(items), ",") + "}"; }

bool is_name(std::string_view text) {
  return !text.empty() && std::all_of(text.begin(), text.end(), [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_';
  });
}

}  // namespace

void PythonSource::add(std::string_view text) {
  Class* open = nullptr;
  size_t body_indent = 0;
  for (const auto& [indent, line] : statements_of(text)) {
    if (indent == 0 && line.starts_with("class") && line.ends_with(':')) {
      const std::string name = line.substr(5, line.find_first_of("(:") - 5);
      aliases_.erase(name);  // types.py has a DType of its own, unlike that of common_types.py.
      open = &classes_[name];
      if (contains(line, "(")) open->bases = split_outside(inside(line), ',');
      body_indent = 0;
    } else if (indent == 0) {
      open = nullptr;
      if (const Strings sides = split_outside(line, '='); sides.size() == 2)
        aliases_[sides[0]] = sides[1];
    } else if (open != nullptr && (body_indent == 0 || indent == body_indent)) {
      body_indent = indent;
      open->members.push_back(line);
    } else if (open != nullptr && line.starts_with("tensors=[\"")) {
      open->remat_list = unquoted(split_outside(inside(line), ','));
    }
  }
}

PythonSource::Members PythonSource::enum_members(const std::string& name) const {
  Members members;
  const auto found = classes_.find(name);
  if (found == classes_.end() || !contains(join(found->second.bases, ","), "Enum")) return members;
  for (const std::string& line : found->second.members) {
    const Strings sides = split_outside(line, '=');
    if (sides.size() == 2 && is_name(sides[0])) members[sides[0]] = sides[1];
  }
  return members;
}

std::string PythonSource::type_of(const std::string& annotation, int depth) const {
  static const Members plain = {{"None", "null"},
                                {"Any", "any"},
                                {"PositiveInt", "int>0"},
                                {"NonNegativeInt", "int>=0"},
                                {"PositiveFloat", "float>0"},
                                {"NonNegativeFloat", "float>=0"}};
  if (depth > kMaxAliasDepth) return "";
  const auto inner = [&](const std::string& text) { return type_of(text, depth + 1); };
  const std::string head = annotation.substr(0, annotation.find('['));
  if (Strings parts = split_outside(annotation, '|'); parts.size() > 1) {
    std::transform(parts.begin(), parts.end(), parts.begin(), inner);
    return is_one_of("", parts) ? "" : join(parts, "|");
  }
  if (is_one_of(annotation, {"bool", "int", "float", "str", "list"})) return annotation;
  if (plain.contains(annotation)) return plain.at(annotation);
  if (head == "dict") return "dict";
  if (head == "Optional") return inner(inside(annotation) + "|None");
  if (head == "Literal") return choices_type(split_outside(inside(annotation), ','));
  if (head == "list") {
    const std::string item = inner(inside(annotation));
    return item.empty() ? head : "list[" + item + "]";
  }
  if (aliases_.contains(annotation)) return inner(aliases_.at(annotation));
  if (!classes_.contains(annotation)) return "";
  Strings values;
  for (const auto& [name, value] : enum_members(annotation)) values.push_back(value);
  return values.empty() ? "section" : choices_type(values);
}

// As YAML.
std::string PythonSource::value_of(const std::string& expression) const {
  if (expression == "None") return "null";
  if (expression == "True" || expression == "False") return lowercase(expression);
  if (python_number(expression)) return expression;
  if (expression.starts_with('"') && end_of_string(expression, 0) == expression.size())
    return expression.starts_with(R"(""")") ? "" : expression;
  if (expression.starts_with('[') && expression.ends_with(']')) {
    Strings items = split_outside(inside(expression), ',');
    for (std::string& item : items) item = value_of(item);
    return is_one_of("", items) ? "" : "[" + join(items, ",") + "]";
  }
  const Strings path = split(expression, '.');
  const Members members = path.size() > 1 ? enum_members(path[0]) : Members{};
  return !members.empty() && members.contains(path[1]) ? members.at(path[1]) : "";
}

void PythonSource::add_fields(const std::string& name, const std::string& prefix, int depth,
                              Schema& out) const {
  static const Members signs = {{"ge", ">="}, {"gt", ">"}, {"le", "<="}, {"lt", "<"}};
  if (!classes_.contains(name) || depth > kMaxAliasDepth) return;
  const Class& own = classes_.at(name);
  for (auto base = own.bases.rbegin(); base != own.bases.rend(); ++base)
    add_fields(*base, prefix, depth + 1, out);
  for (const std::string& line : own.members) {
    const size_t colon = line.find(':');
    if (colon == std::string::npos || !is_name(line.substr(0, colon))) continue;
    const Strings sides = split_outside(std::string_view(line).substr(colon + 1), '=');
    if (sides.size() != 2) continue;
    Field field{type_of(sides[0], 0)};
    std::string bounds;
    const bool is_call = sides[1].starts_with("Field(");
    for (const std::string& argument : split_outside(is_call ? inside(sides[1]) : sides[1], ',')) {
      const Strings pair = split_outside(argument, '=');
      if (pair.empty()) continue;
      if (pair.size() == 1 || pair[0] == "default") field.fallback = value_of(pair.back());
      if (pair[0] == "default_factory" && is_one_of(pair.back(), {"list", "dict"}))
        field.fallback = pair.back() == "list" ? "[]" : "{}";
      if (signs.contains(pair[0]) && python_number(pair.back()))
        bounds += signs.at(pair[0]) + pair.back();
    }
    Strings types = split_outside(field.type, '|');
    for (std::string& type : types) type += type == "int" || type == "float" ? bounds : "";
    field.type = join(types, "|");
    const std::string key = prefix + line.substr(0, colon);
    if (field.type == "section") add_fields(sides[0], key + ".", depth + 1, out);
    out[key] = std::move(field);
  }
}

Schema PythonSource::fields(const std::string& name) const {
  Schema schema;
  add_fields(name, "", 0, schema);
  return schema;
}

Strings PythonSource::remat_list(const std::string& name) const {
  return classes_.contains(name) ? classes_.at(name).remat_list : Strings{};
}

}  // namespace tensorferry
