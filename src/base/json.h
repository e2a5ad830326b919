#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/json_fwd.h"
#include "base/shape.h"

namespace tensorferry {

// JSON as Python and text editors save it: a byte-order mark, UTF-16, True, False, None, and bare
// NaN and Infinity (read as null) are accepted. `origin` names the file in errors.
Json parse_json(std::string_view text, std::string_view origin);
Json parse_json_object(std::string_view text, std::string_view origin);

// Indented, with a final newline. Bytes that are not UTF-8 are replaced.
std::string format_json(const Json& value);

// The member, or null if `object` has none or is no object.
const Json& member(const Json& object, const std::string& key);
Shape json_shape(const Json& list, std::string_view origin);

// Runs `read`, and blames `origin` when a member is missing or of the wrong type.
template <typename Read>
auto reading_json(std::string_view origin, Read read) {
  try {
    return read();
  } catch (const Json::exception& error) {
    const std::string_view what = error.what();
    fail("{} is malformed: {}.", origin, what.substr(what.find(']') + 2));
  }
}

}  // namespace tensorferry
