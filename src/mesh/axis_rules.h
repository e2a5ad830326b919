#pragma once

#include <stdexcept>

#include "config/settings/settings.h"

namespace tensorferry {

// The settings describe no mesh that the devices can form.
class MeshError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The names of the mesh's axes, and which of them each logical axis lies on. Sizes play no part.
class AxisRules {
 public:
  // MaxText's own, then those of `preset`, then those of `settings`.
  AxisRules(const Settings& settings, const Settings& preset);

  const Strings& mesh_axes() const { return mesh_axes_; }
  // For each dimension of a tensor with these logical axes, the mesh axes that split it.
  std::vector<Strings> place(const Strings& logical) const;

 private:
  void lay_over(const Settings& source);

  Strings mesh_axes_;
  std::vector<std::pair<std::string, Strings>> rules_;
};

// Whether settings size this mesh axis. vLLM sizes the others, which in training are 1.
bool is_sized(const std::string& axis);

}  // namespace tensorferry
