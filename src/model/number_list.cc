#include "model/number_list.h"

#include <algorithm>

#include "base/json.h"
#include "model/architecture.h"

namespace tensorferry {

Shape number_list(const ModelSettings& settings, ModelKey key) {
  Shape numbers;
  for (const std::string& item : settings.list(key)) {
    if (!is_digits(item) || item.size() > 9)
      fail("{} must list whole numbers from 0 up. Correct it.", settings.stated(key));
    numbers.push_back(std::stoll(item));
  }
  return numbers;
}

Shape number_list(const HfConfig& config, const std::string& key, const Shape& otherwise) {
  if (!config.has(key)) return otherwise;
  const Json& listed = member(config.json(), key);
  const auto is_small = [](const Json& one) {
    return one.is_number_integer() && one >= 0 && one < 1e9;
  };
  if (!listed.is_array() || !std::all_of(listed.begin(), listed.end(), is_small))
    fail("{}: {} must be a list of whole numbers. Correct it.", config.origin(), key);
  return listed.get<Shape>();
}

int64_t number_of_layers(const ModelSettings& settings, ModelKey key) {
  const int64_t layers = settings.count(key);
  if (layers > kMaxLayers)
    fail("{} is more layers than a model has. Correct it.", settings.stated(key));
  return layers;
}

int64_t place_in_list(const Shape& list, int64_t number) {
  const auto found = std::find(list.begin(), list.end(), number);
  return found == list.end() ? -1 : found - list.begin();
}

}  // namespace tensorferry
