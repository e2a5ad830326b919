#pragma once

#include <map>
#include <optional>
#include <stdexcept>

#include "config/settings.h"

namespace tensorferry {

// The settings describe no mesh that the devices can form.
class MeshError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// How one dimension of a tensor is split over devices.
struct Split {
  int64_t pieces = 1;
  Strings causes;  // Such as "ici_tensor_parallelism=4".
};

// MaxText's device mesh, and its rules for placing logical axes on it.
class Mesh {
 public:
  // Without `devices`, an axis of -1 counts as 1. `preset` supplies the model's own rules.
  Mesh(const Settings& settings, const Settings& preset, std::optional<int64_t> devices);

  int64_t devices() const { return devices_; }
  // The axes of more than one device.
  std::map<std::string, int64_t> active_axes() const;
  Split split_on(const std::string& axis) const {
    return axes_.contains(axis) ? axes_.at(axis) : Split{};
  }
  // For each dimension of a tensor with these logical axes.
  std::vector<Split> splits(const Strings& logical) const;

 private:
  int64_t resolve(const Settings& settings, const std::string& level, std::optional<int64_t> total);
  void lay_rules_over(const Settings& source);

  std::map<std::string, Split> axes_;
  std::vector<std::pair<std::string, Strings>> rules_;
  int64_t devices_ = 1;
};

}  // namespace tensorferry
