#include "weight_tree/tunix_tree.h"

#include <algorithm>

#include "model/tunix_spelling.h"

namespace tensorferry {

bool has_tunix_names(const Checkpoint& checkpoint) {
  return std::ranges::any_of(checkpoint.tensors, [](const Tensor& tensor) {
    // A large mixture has a quarter of a million of these, which are not worth taking apart.
    if (tensor.name.ends_with(".weight")) return false;
    const std::string name = tunix_name(tensor.name);
    if (name == kTunixEmbedding) return true;
    const Strings parts = split(name, '.');
    return parts.size() > 2 && parts[0] == "layers" && is_digits(parts[1]) &&
           (name.ends_with("_lora_a") || (parts[2] == "attn" && parts.back() == "w"));
  });
}

std::string tunix_name(const std::string& stored) {
  Strings parts = split(stored, '.');
  if (parts.size() > 1 && is_one_of(parts.back(), {"value", "raw_value"})) parts.pop_back();
  while (parts.size() > 1 && is_one_of(parts[0], {"model_params", "params", "base", "model"}))
    parts.erase(parts.begin());
  return join(parts, ".");
}

}  // namespace tensorferry
