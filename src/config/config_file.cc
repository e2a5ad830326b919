#include "config/config_file.h"

#include "base/error.h"
#include "config/yaml.h"

namespace tensorferry {
namespace {

constexpr int kMostBases = 16;

Overrides read_chain(const Path& file, int depth) {
  if (file.filename() == "base.yml" && !is_present(file)) return {};
  if (depth > kMostBases) fail("{} is its own base_config. Break the cycle.", file.string());
  Overrides settings = flatten_yaml(parse_yaml(read_file(file), file), file);
  // MaxText's own files may be newer than our list of keys. A near miss of one we read is a typo.
  for (const auto& [key, value] : settings) {
    if (file.filename() == "base.yml" || is_known_key(key)) continue;
    if (const std::string hint = suggestion(key, Settings::keys()); !hint.empty()) {
      fail("{}: '{}' is not a MaxText setting.{}", file.string(), key, hint);
    }
  }
  if (const auto base = settings.extract("base_config"); base && !base.mapped().empty()) {
    Path next = file.parent_path() / base.mapped();
    if (!is_present(next) && is_present(file.parent_path() / ".." / base.mapped())) {
      next = file.parent_path() / ".." / base.mapped();
    }
    settings.merge(read_chain(next, depth + 1));
  }
  return settings;
}

}  // namespace

Overrides read_config_file(const Path& file) { return read_chain(file, 0); }

}  // namespace tensorferry
