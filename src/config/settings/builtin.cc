#include "config/settings/builtin.h"

#include <algorithm>

#include "base/embedded.h"

namespace tensorferry {
namespace {

// Removes the text up to the next separator, and returns it.
std::string_view take(std::string_view& text, char separator) {
  const std::string_view first = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), first.size() + 1));
  return first;
}

std::vector<Declaration> read_declarations() {
  std::vector<Declaration> all;
  for (std::string_view text = embedded_file("maxtext_schema.txt"); !text.empty();) {
    std::string_view line = take(text, '\n');
    if (!line.starts_with('#')) {
      all.push_back({take(line, ' '), take(line, ' '), take(line, ' '), line});
    }
  }
  return all;
}

}  // namespace

const std::vector<Declaration>& declarations() {
  static const std::vector<Declaration> all = read_declarations();
  return all;
}

const Declaration* find_declaration(std::string_view key) {
  const auto found = std::lower_bound(
      declarations().begin(), declarations().end(), key,
      [](const Declaration& entry, std::string_view wanted) { return entry.key < wanted; });
  return found != declarations().end() && found->key == key ? &*found : nullptr;
}

Strings choices_of(std::string_view type) {
  const size_t open = type.find('{');
  if (open == std::string_view::npos) return {};
  std::string_view words = type.substr(open + 1, type.find('}') - open - 1);
  Strings choices;
  if (words.empty() || words.ends_with(',')) choices.emplace_back();
  while (!words.empty()) choices.emplace_back(take(words, ','));
  return choices;
}

const Strings& model_names() {
  static const Strings names = [] {
    Strings all = choices_of(find_declaration("model_name")->type);
    std::erase(all, "default");
    return all;
  }();
  return names;
}

std::string spelled_model_name(const std::string& name) {
  const std::string wanted = lowercase(trimmed(name));
  for (const std::string& known : model_names()) {
    if (lowercase(known) == wanted) return known;
  }
  return wanted == "default" ? wanted : name;
}

std::optional<Overrides> builtin_file(const std::string& name) {
  std::string_view text = embedded_file("maxtext_files.txt");
  const std::string heading = "\n[" + name + "]\n";
  const size_t start = text.find(heading);
  if (start == std::string_view::npos) return std::nullopt;
  Overrides values;
  for (text.remove_prefix(start + heading.size()); !text.empty() && text[0] != '[';) {
    std::string_view line = take(text, '\n');
    const std::string key(take(line, ' '));
    values[key] = line;
  }
  return values;
}

std::string model_file_name(const std::string& model) {
  return "models/" + replace_all(model, "-Instruct", "") + ".yml";
}

Strings embedded_words(std::string_view name) {
  Strings words;
  for (std::string_view text = embedded_file(name); !text.empty();) {
    std::string_view line = take(text, '\n');
    while (!line.empty() && line[0] != '#') words.emplace_back(take(line, ' '));
  }
  return words;
}

}  // namespace tensorferry
