#include "config/settings/builtin.h"

#include <algorithm>
#include <set>

#include "base/embedded.h"

namespace tensorferry {
namespace {

// Removes the text up to the next separator, and returns it.
std::string_view take(std::string_view& text, char separator) {
  const std::string_view first = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), first.size() + 1));
  return first;
}

// A later version's data holds only its changes. A line that starts with this removes an entry.
constexpr char kRemoved = '-';

std::string_view data_of(std::string_view stem, MaxTextVersion version) {
  const bool is_oldest = version == MaxTextVersion::kE591f30;
  return embedded_file(std::string(stem) + (is_oldest ? "" : "_" + name_of(version)) + ".txt");
}

// Of one key, the training schema's comes first.
bool is_declared_before(const Declaration& a, const Declaration& b) {
  return a.key != b.key ? a.key < b.key : a.schema > b.schema;
}

std::vector<Declaration> read_declarations(MaxTextVersion version, std::vector<Declaration> older) {
  std::vector<Declaration> own;
  std::set<std::pair<std::string_view, std::string_view>> changed;
  for (std::string_view text = data_of("maxtext_schema", version); !text.empty();) {
    std::string_view line = take(text, '\n');
    if (line.starts_with('#')) continue;
    const bool is_removed = line.starts_with(kRemoved);
    line.remove_prefix(is_removed ? 1 : 0);
    const Declaration entry{take(line, ' '), take(line, ' '), take(line, ' '), line};
    if (!older.empty()) changed.emplace(entry.key, entry.schema);
    if (!is_removed) own.push_back(entry);
  }
  std::erase_if(older, [&](const Declaration& old) {
    return changed.contains({old.key, old.schema});
  });
  std::vector<Declaration> all;
  std::merge(older.begin(), older.end(), own.begin(), own.end(), std::back_inserter(all),
             is_declared_before);
  return all;
}

template <typename Declarations>
auto* find_in(Declarations& all, std::string_view key) {
  const auto found = std::lower_bound(
      all.begin(), all.end(), key,
      [](const Declaration& entry, std::string_view wanted) { return entry.key < wanted; });
  return found != all.end() && found->key == key ? &*found : nullptr;
}

// Returns whether this version's data has the file.
bool read_section(MaxTextVersion version, const std::string& name, Overrides& values) {
  std::string_view text = data_of("maxtext_files", version);
  const std::string heading = "\n[" + name + "]\n";
  const size_t start = text.find(heading);
  if (start == std::string_view::npos) return false;
  for (text.remove_prefix(start + heading.size()); !text.empty() && text[0] != '[';) {
    std::string_view line = take(text, '\n');
    const std::string key(take(line, ' '));
    if (key.starts_with(kRemoved)) {
      values.erase(key.substr(1));
    } else {
      values[key] = line;
    }
  }
  return true;
}

}  // namespace

const std::vector<Declaration>& declarations(MaxTextVersion version) {
  static const std::vector<Declaration> oldest = read_declarations(MaxTextVersion::kE591f30, {});
  if (version == MaxTextVersion::kE591f30) return oldest;
  static const std::vector<Declaration> released = read_declarations(version, oldest);
  return released;
}

const std::vector<Declaration>& declarations() {
  static const std::vector<Declaration> all = [] {
    const std::vector<Declaration>& oldest = declarations(MaxTextVersion::kE591f30);
    std::vector<Declaration> both = oldest;
    std::vector<Declaration> added;
    for (const Declaration& entry : declarations(MaxTextVersion::k0_2_7)) {
      Declaration* same = find_in(both, entry.key);
      if (same == nullptr) added.push_back(entry);
      // The release only adds to the choices of a type.
      if (same != nullptr && same->schema == entry.schema) same->type = entry.type;
    }
    both.insert(both.end(), added.begin(), added.end());
    std::inplace_merge(both.begin(), both.end() - std::ssize(added), both.end(),
                       is_declared_before);
    return both;
  }();
  return all;
}

const Declaration* find_declaration(std::string_view key) { return find_in(declarations(), key); }

const Declaration* find_declaration(std::string_view key, MaxTextVersion version) {
  return find_in(declarations(version), key);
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

std::optional<Overrides> builtin_file(const std::string& name, MaxTextVersion version) {
  Overrides values;
  bool exists = read_section(MaxTextVersion::kE591f30, name, values);
  if (version != MaxTextVersion::kE591f30) exists |= read_section(version, name, values);
  return exists ? std::optional(std::move(values)) : std::nullopt;
}

std::optional<Overrides> builtin_file(const std::string& name) {
  std::optional<Overrides> oldest = builtin_file(name, MaxTextVersion::kE591f30);
  return oldest ? oldest : builtin_file(name, MaxTextVersion::k0_2_7);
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
