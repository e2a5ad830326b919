#include "config/settings/yaml.h"

#include <yaml-cpp/eventhandler.h>

#include <algorithm>
#include <sstream>

#include "base/encoding.h"
#include "base/limits.h"

namespace tensorferry {
namespace {

// Aliases can make a short file endless.
struct ExpandedSize {
  const std::string owner;
  int64_t nodes = 0;
  int64_t bytes = 0;

  void add(const YAML::Node& node, int depth) {
    require_at_most(depth, kMaxYamlDepth, "nested levels", owner);
    require_at_most(++nodes, kMaxYamlNodes, "values", owner);
    require_at_most(bytes += std::ssize(node.Scalar()), kMaxSettingsBytes, "bytes", owner);
    for (const auto& child : node) {
      if (node.IsMap()) add(child.first, depth + 1);
      add(node.IsMap() ? child.second : child, depth + 1);
    }
  }
};

// Notes the first line of the document that it is given, unless that is empty.
struct FirstValue : YAML::EventHandler {
  std::optional<int> line;

  void see(const YAML::Mark& mark) { line = line.value_or(mark.line + 1); }
  void OnDocumentStart(const YAML::Mark&) override {}
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark&, YAML::anchor_t) override {}
  void OnAlias(const YAML::Mark&, YAML::anchor_t) override {}
  void OnScalar(const YAML::Mark& mark, const std::string&, YAML::anchor_t,
                const std::string&) override {
    see(mark);
  }
  void OnSequenceStart(const YAML::Mark&, const std::string&, YAML::anchor_t,
                       YAML::EmitterStyle::value) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(const YAML::Mark&, const std::string&, YAML::anchor_t,
                  YAML::EmitterStyle::value) override {}
  void OnMapEnd() override {}
};

// yaml-cpp loads the first document, and passes over the rest in silence.
void refuse_later_documents(const std::string& text, const std::string& origin) {
  // At some bad text it finds empty documents for ever.
  constexpr int kMaxDocuments = 16;
  std::istringstream stream(text);
  YAML::Parser parser(stream);
  for (int number = 0; number < kMaxDocuments; ++number) {
    FirstValue first;
    if (!parser.HandleNextDocument(first)) return;
    if (number == 0 || !first.line) continue;
    fail(
        "{} starts a second YAML document at line {}. Remove the `---` before it, or mend the "
        "indentation.",
        origin, *first.line);
  }
  fail("{} is not valid YAML. It must hold `key: value` lines.", origin);
}

[[noreturn]] void fail_invalid(const YAML::Exception& error, const std::string& origin) {
  fail("{} is not valid YAML at line {}, column {}: {}.", origin, error.mark.line + 1,
       error.mark.column + 1, error.msg);
}

// yaml-cpp ends a comment only at LF, where PyYAML knows four more line breaks.
std::string with_plain_breaks(std::string text) {
  for (const char* line_break : {"\r\n", "\r", "\xC2\x85"})
    text = replace_all(text, line_break, "\n");
  Strings lines = split(text, '\n');
  for (std::string& line : lines) {
    if (!contains(line, "#")) continue;
    line = replace_all(replace_all(line, "\xE2\x80\xA8", "\n"), "\xE2\x80\xA9", "\n");
  }
  return join(lines, "\n");
}

}  // namespace

std::string yaml_file_text(const std::string& bytes, const std::string& origin) {
  std::string text = to_utf8(bytes, origin);
  // YAML tells UTF-16 without a byte-order mark by the zero in its first character.
  if (text.size() >= 2 && (text[0] == '\0' || text[1] == '\0'))
    text = to_utf8((text[0] == '\0' ? "\xFE\xFF" : "\xFF\xFE") + text, origin);
  text = with_plain_breaks(text);
  // yaml-cpp gives both a meaning of its own, and PyYAML refuses them.
  if (const size_t at = text.find_first_of(std::string_view("\0\4", 2)); at != std::string::npos) {
    fail("{} has a control character in line {}. Save it as plain UTF-8 text.", origin,
         1 + std::count(text.data(), text.data() + at, '\n'));
  }
  try {
    refuse_later_documents(text, origin);
  } catch (const YAML::Exception& error) {
    fail_invalid(error, origin);
  }
  return text;
}

YAML::Node parse_yaml(const std::string& text, const std::string& origin) {
  try {
    const YAML::Node root = YAML::Load(to_utf8(text, origin));
    ExpandedSize{origin + ", with its aliases expanded,"}.add(root, 0);
    return root;
  } catch (const YAML::Exception& error) {
    fail_invalid(error, origin);
  }
}

std::string yaml_text(const YAML::Node& node) {
  if (node.IsScalar()) return node.Scalar();
  if (node.IsNull()) return "null";
  Strings items;
  for (const auto& child : node) {
    items.push_back(node.IsMap() ? yaml_text(child.first) + ": " + yaml_text(child.second)
                                 : yaml_text(child));
  }
  return node.IsMap() ? "{" + join(items, ", ") + "}" : "[" + join(items, ",") + "]";
}

Overrides flatten_yaml(const YAML::Node& map, const std::string& origin) {
  if (!map.IsMap() && !map.IsNull()) fail("{} must hold `key: value` lines.", origin);
  Overrides flat;
  for (const auto& entry : map) {
    const std::string key = yaml_text(entry.first);
    if (!entry.second.IsMap()) {
      flat[key] = yaml_text(entry.second);
      continue;
    }
    for (const auto& [inner, value] : flatten_yaml(entry.second, origin)) {
      flat[fmt::format("{}.{}", key, inner)] = value;
    }
  }
  return flat;
}

}  // namespace tensorferry
