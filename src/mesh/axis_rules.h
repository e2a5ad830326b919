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
  AxisRules(const Settings& settings, const Settings& preset,
            MaxTextVersion version = MaxTextVersion::kE591f30);

  const Strings& mesh_axes() const { return mesh_axes_; }
  // Blueprints name a parameter's axes as e591f30 does. These are the names in this version.
  Strings logical_of(const std::string& tensor, Strings logical) const;
  // For each dimension of a tensor with these logical axes, the mesh axes that split it.
  std::vector<Strings> place(const Strings& logical) const;

 private:
  void lay_over(const Settings& source);

  MaxTextVersion version_;
  bool splits_wo_on_mlp_;
  Strings mesh_axes_;
  std::vector<std::pair<std::string, Strings>> rules_;
};

// Whether settings of its own size this mesh axis. Any other is 1, unless a list such as
// ici_parallelism sizes it.
bool is_sized(const std::string& axis);

}  // namespace tensorferry
