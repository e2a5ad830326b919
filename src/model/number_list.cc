#include "model/number_list.h"

#include "base/json.h"

namespace tensorferry {

Shape read_number_list(const ModelSettings& settings, ModelKey key) {
  constexpr size_t kMaxDigits = 9;
  Shape numbers;
  for (const std::string& text : settings.list(key)) {
    if (!is_digits(text) || text.size() > kMaxDigits)
      fail("{} must be a list of whole numbers. Correct it.", settings.stated(key));
    numbers.push_back(std::stoll(text));
  }
  return numbers;
}

Shape read_number_list(const HfConfig& config, const std::string& key, const Shape& otherwise) {
  if (!config.has(key)) return otherwise;
  const Json& listed = member(config.json(), key);
  const auto is_small = [](const Json& one) {
    return one.is_number_integer() && one >= 0 && one < 1e9;
  };
  if (!listed.is_array() || !std::all_of(listed.begin(), listed.end(), is_small))
    fail("{}: {} must be a list of whole numbers. Correct it.", config.origin(), key);
  return listed.get<Shape>();
}

}  // namespace tensorferry
