#pragma once

#include <nlohmann/json_fwd.hpp>

namespace tensorferry {

using Json = nlohmann::json;

}  // namespace tensorferry
