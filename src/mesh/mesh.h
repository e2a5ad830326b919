#pragma once

// This folder models MaxText's device mesh without any devices. It sizes the axes from the
// *_parallelism settings, and places logical axes on them by logical_axis_rules. Where a model does
// not fit, it searches for the nearest sizes that do.

#include <map>
#include <optional>

#include "mesh/axis_rules.h"

namespace tensorferry {

constexpr int64_t kMaxDevices = int64_t{1} << 31;

// How one dimension of a tensor is split over devices.
struct Split {
  int64_t shards = 1;
  Strings causes;  // Such as "ici_tensor_parallelism=4".

  // For people, where the shards do not divide the extent.
  std::string problem(const std::string& what, int64_t extent) const;
};

// MaxText's device mesh, and its rules for placing logical axes on it.
class Mesh {
 public:
  // Without `devices`, an axis of -1 counts as 1. `preset` supplies the model's own rules.
  Mesh(const Settings& settings, const Settings& preset, std::optional<int64_t> devices);
  Mesh(const Settings& settings, AxisRules rules, std::optional<int64_t> devices);

  const AxisRules& rules() const { return rules_; }
  int64_t devices() const { return devices_; }
  // The axes of more than one device, such as "fsdp=8".
  Strings active_axes() const;
  Split split_on(const std::string& axis) const {
    return axes_.contains(axis) ? axes_.at(axis) : Split{};
  }
  Split split_on_all(const Strings& axes) const;
  // For each dimension of a tensor with these logical axes.
  std::vector<Split> splits(const Strings& logical) const;

 private:
  int64_t resolve(const Settings& settings, const std::string& level, std::optional<int64_t> total);

  std::map<std::string, Split> axes_;
  AxisRules rules_;
  int64_t devices_ = 1;
};

}  // namespace tensorferry
