#include "mesh/fit.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "base/error.h"
#include "config/settings/scaling.h"
#include "mesh/mesh.h"

namespace tensorferry {
namespace {

constexpr int kMaxChanges = 3;
constexpr size_t kMaxTrials = 100'000;
constexpr size_t kMaxOffers = 4;

// Gives the one -1 its size. Returns the product, or 0 if the sizes cannot make up `total`.
// A total of 0 is not known.
int64_t fill(std::span<int64_t> sizes, int64_t total) {
  int64_t* open = nullptr;
  int64_t product = 1;
  for (int64_t& size : sizes) {
    if (size == -1 && open == nullptr) {
      open = &size;
    } else if (size < 1 || (product *= size) > kMaxDevices) {
      return 0;
    }
  }
  const int64_t wanted = total > 0 ? total : product;
  if (open == nullptr ? wanted != product : wanted % product != 0) return 0;
  if (open != nullptr) *open = wanted / product;
  return wanted;
}

int64_t shards(const MeshFit::Sizes& sizes, uint64_t axes) {
  int64_t product = 1;
  for (size_t axis = 0; axis < sizes.size(); ++axis)
    product *= ((axes >> axis) & 1) != 0 ? sizes[axis] : 1;
  return product;
}

}  // namespace

std::vector<int64_t> divisors_of(int64_t whole) {
  std::vector<int64_t> divisors;
  for (int64_t low = 1; low * low <= whole; ++low) {
    if (whole % low != 0) continue;
    divisors.push_back(low);
    if (low * low != whole) divisors.push_back(whole / low);
  }
  return divisors;
}

bool should_split_parameters(const std::string& axis) {
  return axis.starts_with("fsdp") || axis.starts_with("context") || axis.starts_with("tensor") ||
         axis == "sequence" || axis == "stage" || axis == "expert";
}

MeshFit::MeshFit(const Settings& settings, Strings axes, std::optional<int64_t> devices,
                 std::optional<int64_t> slices)
    : axes_(std::move(axes)), devices_(devices), slices_(slices) {
  std::erase_if(axes_, [](const std::string& axis) { return !is_sized(axis); });
  if (axes_.size() > 32) fail("mesh_axes has {} axes. Remove those it repeats.", axes_.size());
  for (size_t slot = 0; slot < 2 * axes_.size(); ++slot)
    stated_.push_back(settings.integer(key_of(slot)));
}

std::string MeshFit::key_of(size_t slot) const {
  return parallelism_key(slot < axes_.size() ? "ici" : "dcn", axes_[slot % axes_.size()]);
}

MeshFit::AxisSet MeshFit::set_of(const Strings& axes) const {
  AxisSet set = 0;
  for (size_t axis = 0; axis < axes_.size(); ++axis)
    set |= is_one_of(axes_[axis], axes) ? AxisSet{1} << axis : 0;
  return set;
}

void MeshFit::require_divided(int64_t extent, const Strings& axes) {
  int64_t& common = extents_[set_of(axes)];
  common = std::gcd(common, extent);
}

void MeshFit::require_batch(double per_device, const Strings& axes) {
  batch_ = {per_device, set_of(axes)};
}

void MeshFit::add_elements(double count, const Strings& axes) { elements_[set_of(axes)] += count; }

std::optional<MeshFit::Sizes> MeshFit::resolve(Sizes stated) const {
  const size_t count = axes_.size();
  const int64_t slices = fill(std::span(stated).last(count), slices_.value_or(0));
  if (slices == 0 || (devices_ && *devices_ % slices != 0)) return std::nullopt;
  const int64_t per_slice = devices_.value_or(0) / slices;
  if (fill(std::span(stated).first(count), per_slice) == 0) return std::nullopt;
  for (size_t axis = 0; axis < count; ++axis) stated[axis] *= stated[count + axis];
  stated.resize(count);
  return stated;
}

double MeshFit::replicated(const Sizes& sizes) const {
  AxisSet active = 0;
  for (size_t axis = 0; axis < sizes.size(); ++axis)
    active |= sizes[axis] > 1 && should_split_parameters(axes_[axis]) ? AxisSet{1} << axis : 0;
  double total = 0;
  for (const auto& [axes, count] : elements_) total += (active & ~axes) != 0 ? count : 0;
  return total;
}

bool MeshFit::fits(const Sizes& stated) const {
  const std::optional<Sizes> sizes = resolve(stated);
  if (!sizes) return false;
  for (const auto& [axes, extent] : extents_) {
    if (extent % shards(*sizes, axes) != 0) return false;
  }
  if (batch_) {
    const double batch =
        std::floor(batch_->first * static_cast<double>(shards(*sizes, ~AxisSet{})));
    if (batch < 1 || std::fmod(batch, shards(*sizes, batch_->second)) != 0) return false;
  }
  return !max_replicated_ || replicated(*sizes) <= *max_replicated_;
}

// Changes exactly `changes` of the slots from `first` on, in every way.
void MeshFit::search(const std::vector<size_t>& slots, const Sizes& choices, size_t first,
                     int changes, Candidate& trial, std::vector<Candidate>& found) const {
  if (changes == 0 && fits(trial.stated)) found.push_back(trial);
  const double distance = trial.distance;
  for (size_t i = first; changes > 0 && i < slots.size(); ++i) {
    const int64_t was = stated_[slots[i]];
    for (const int64_t size : choices) {
      if (size == was) continue;
      // Ties go to a smaller size, and to an axis that is in use. A -1 is best left alone.
      const double ratio =
          static_cast<double>(size) / static_cast<double>(std::max<int64_t>(1, was));
      trial.distance = distance + std::abs(std::log2(ratio)) + (ratio > 1 ? 0.01 : 0) +
                       (was == 1 ? 0.1 : 0) + (was == -1 ? 32 : 0);
      trial.stated[slots[i]] = size;
      search(slots, choices, i + 1, changes - 1, trial, found);
    }
    trial.stated[slots[i]] = was;
  }
  trial.distance = distance;
}

std::optional<Overrides> MeshFit::nearest(
    const Strings& spare, const std::function<bool(const Overrides&)>& accept) const {
  std::vector<size_t> slots;
  Sizes choices = divisors_of(devices_.value_or(1));
  for (size_t slot = 0; slot < stated_.size(); ++slot) {
    const std::string& axis = axes_[slot % axes_.size()];
    // The stages decide which tensors there are, so they stay as they are.
    if (axis == "stage" || (stated_[slot] == 1 && !(slot < axes_.size() && is_one_of(axis, spare))))
      continue;
    slots.push_back(slot);
    if (devices_) continue;
    for (int64_t size = 2; size <= std::min<int64_t>(stated_[slot], 128); ++size)
      choices.push_back(size);
    for (const int64_t size : divisors_of(stated_[slot])) choices.push_back(size);
  }
  std::sort(choices.begin(), choices.end());
  choices.erase(std::unique(choices.begin(), choices.end()), choices.end());

  size_t trials = 1;
  for (int changes = 1; changes <= std::min<int>(kMaxChanges, static_cast<int>(slots.size()));
       ++changes) {
    trials = trials * choices.size() * (slots.size() - changes + 1) / changes;
    if (trials > kMaxTrials) break;
    Candidate trial{0, stated_};
    std::vector<Candidate> found;
    search(slots, choices, 0, changes, trial, found);
    std::stable_sort(found.begin(), found.end(), [](const Candidate& a, const Candidate& b) {
      return a.distance < b.distance;
    });
    for (size_t i = 0; i < std::min(found.size(), kMaxOffers); ++i) {
      Overrides changed;
      for (const size_t slot : slots) {
        if (found[i].stated[slot] != stated_[slot])
          changed[key_of(slot)] = format_setting(found[i].stated[slot]);
      }
      if (accept(changed)) return changed;
    }
  }
  return std::nullopt;
}

}  // namespace tensorferry
