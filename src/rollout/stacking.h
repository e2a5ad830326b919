#pragma once

#include <map>

#include "weight_tree/known_model.h"

namespace tensorferry {

inline constexpr const char* kDepthKey = "base_num_decoder_layers";
inline constexpr const char* kCycleKey = "inhomogeneous_layer_cycle_interval";

// How a tree stacks its layers, from names and shapes. The tree may be any part of a model.
class Stacking {
 public:
  // `stated` is what the user said, which is believed wherever it speaks.
  Stacking(const WeightTree& tree, Settings settings, Overrides stated);

  size_t scan_axis() const { return scan_axis_; }
  // The places in a cycle, up to the last that the tree has. 0 if it has no cycle.
  int64_t slots() const { return slots_; }
  // The layers in a cycle, as stated or as the family has it.
  int64_t cycle() const;
  // The depth and its like, for cycles of this length. Refuses a cycle that does not divide it.
  Overrides depth_settings(int64_t cycle) const;

  static bool is_stacked(const std::string& name);

 private:
  int64_t stated(const std::string& key) const;
  // The layers in each stack, if they lie on this axis.
  std::map<std::string, int64_t> depths(size_t axis) const;
  bool agrees_on(size_t axis) const;
  int64_t depth(size_t axis, int64_t cycle) const;
  size_t find_scan_axis() const;

  struct Member {
    std::string stack;
    int64_t index = -1;  // Of a layer that is not stacked.
    Shape shape;
  };

  Settings settings_;
  Overrides stated_;
  std::vector<Member> members_;
  int64_t slots_ = 0;
  bool has_plain_stack_ = false;
  size_t scan_axis_ = 1;
};

}  // namespace tensorferry
