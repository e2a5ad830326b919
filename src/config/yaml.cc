#include "config/yaml.h"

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
    require_at_most(depth, kMostYamlDepth, "nested levels", owner);
    require_at_most(++nodes, kMostYamlNodes, "values", owner);
    require_at_most(bytes += std::ssize(node.Scalar()), kMostSettingsBytes, "bytes", owner);
    for (const auto& child : node) {
      if (node.IsMap()) add(child.first, depth + 1);
      add(node.IsMap() ? child.second : child, depth + 1);
    }
  }
};

}  // namespace

YAML::Node parse_yaml(const std::string& text, const std::string& origin) {
  try {
    const YAML::Node root = YAML::Load(to_utf8(text, origin));
    ExpandedSize{origin + ", with its aliases expanded,"}.add(root, 0);
    return root;
  } catch (const YAML::Exception& error) {
    fail("{} is not valid YAML at line {}, column {}: {}.", origin, error.mark.line + 1,
         error.mark.column + 1, error.msg);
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
