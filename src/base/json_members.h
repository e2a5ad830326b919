#pragma once

#include <functional>
#include <optional>

#include "base/json.h"

namespace tensorferry {

using MemberVisitor = std::function<void(std::string name, Json value)>;

// As `parse_json_object`, for a file that is too large to hold as a tree. The members of the object
// `within` it, or else its own, go to `visit` one by one, repeated ones too. Returns what is left.
Json parse_json_members(std::string_view text, std::string_view origin,
                        const std::optional<std::string>& within, const MemberVisitor& visit);

}  // namespace tensorferry
