#include "config/settings/maxtext_version.h"

#include <algorithm>

#include "base/error.h"

namespace tensorferry {

const Strings& maxtext_version_names() {
  static const Strings names = {"e591f30", "0.2.7"};
  return names;
}

const std::string& name_of(MaxTextVersion version) {
  return maxtext_version_names().at(static_cast<size_t>(version));
}

MaxTextVersion parse_maxtext_version(const std::string& text, const std::string& origin) {
  const Strings& names = maxtext_version_names();
  const auto found = std::find(names.begin(), names.end(), lowercase(trimmed(text)));
  if (found == names.end())
    fail("{} must be one of {}, not '{}'.", origin, join(names, ", "), text);
  return static_cast<MaxTextVersion>(found - names.begin());
}

}  // namespace tensorferry
