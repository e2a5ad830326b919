#pragma once

#include <yaml-cpp/yaml.h>

#include <string>

#include "config/settings/settings.h"

namespace tensorferry {

// A file's bytes as text of which `parse_yaml` leaves nothing out. Refuses any other.
std::string yaml_file_text(const std::string& bytes, const std::string& origin);
YAML::Node parse_yaml(const std::string& text, const std::string& origin);
// One line, as on a command line.
std::string yaml_text(const YAML::Node& node);
// A map's members, with the keys of nested maps joined by ".".
Overrides flatten_yaml(const YAML::Node& map, const std::string& origin);

}  // namespace tensorferry
