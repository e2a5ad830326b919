#pragma once

#include <map>
#include <optional>

#include "base/json_fwd.h"
#include "base/text.h"
#include "config/settings/maxtext_version.h"

namespace tensorferry {

// Pretraining and SFT share one schema, and RL has its own.
enum class Trainer : uint8_t { kPretrain, kSft, kRl };

Trainer parse_trainer(const std::string& name);
std::string name_of(Trainer trainer);

// As in a Declaration.
struct Field {
  std::string type;
  std::string fallback;
};
using Schema = std::map<std::string, Field>;

Schema builtin_schema(Trainer trainer, MaxTextVersion version);

// The value as pydantic would take it for this type, in which "12" is an int and 0 a bool.
std::optional<Json> coerce(const Json& value, std::string_view type);
// "a whole number >= 0, or null".
std::string describe_type(std::string_view type);

// Python's `float(text)`.
std::optional<double> python_number(const std::string& text);

}  // namespace tensorferry
