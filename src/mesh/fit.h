#pragma once

#include <functional>
#include <optional>

#include "mesh/axis_rules.h"

namespace tensorferry {

// Everything that a run asks of the mesh's sizes, in a form that is quick to try other sizes on.
class MeshFit {
 public:
  // For each mesh axis, its ici size times its dcn size.
  using Sizes = std::vector<int64_t>;

  // Without `devices` or `slices`, an axis of -1 counts as 1.
  MeshFit(const Settings& settings, Strings axes, std::optional<int64_t> devices,
          std::optional<int64_t> slices);

  // These axes together must divide `extent`.
  void require_divided(int64_t extent, const Strings& axes);
  // And these the batch, which grows with the devices.
  void require_batch(double per_device, const Strings& axes);
  // Elements of parameters that lie on these axes. MaxText limits those that miss an active one.
  void add_elements(double count, const Strings& axes);
  void limit_replicated(double limit) { max_replicated_ = limit; }

  // Null unless the stated sizes multiply to the devices.
  std::optional<Sizes> sizes() const { return resolve(stated_); }
  double replicated(const Sizes& sizes) const;

  // The fewest and smallest changes of *_parallelism that meet every demand and that `accept`
  // takes. Axes that are not in use are tried only if they are among `spare`.
  std::optional<Overrides> nearest(const Strings& spare,
                                   const std::function<bool(const Overrides&)>& accept) const;

 private:
  using AxisSet = uint64_t;
  struct Candidate {
    double distance = 0;
    Sizes stated;
  };

  AxisSet set_of(const Strings& axes) const;
  std::string key_of(size_t slot) const;
  std::optional<Sizes> resolve(Sizes stated) const;
  bool fits(const Sizes& stated) const;
  void search(const std::vector<size_t>& slots, const Sizes& choices, size_t first, int changes,
              Candidate& trial, std::vector<Candidate>& found) const;

  Strings axes_;
  Sizes stated_;  // The ici sizes, then the dcn sizes.
  std::optional<int64_t> devices_;
  std::optional<int64_t> slices_;
  std::map<AxisSet, int64_t> extents_;  // The greatest common divisor of all that the set splits.
  std::optional<std::pair<double, AxisSet>> batch_;
  std::map<AxisSet, double> elements_;
  std::optional<double> max_replicated_;
};

// In no particular order.
std::vector<int64_t> divisors_of(int64_t whole);

// Whether MaxText expects every parameter to be split along this axis.
bool should_split_parameters(const std::string& axis);

}  // namespace tensorferry
