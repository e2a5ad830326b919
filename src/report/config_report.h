#pragma once

#include "report/finding.h"

namespace tensorferry {

// `config check` as text: the checks, the tables of tags and memory, then every finding.
std::string render_config_text(const Report& report);

}  // namespace tensorferry
