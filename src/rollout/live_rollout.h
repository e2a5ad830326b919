#pragma once

#include <map>
#include <span>

#include "plan/transfer.h"

namespace tensorferry {

// The part of each source that outputs [first, last) read.
std::map<size_t, Box> source_boxes(const Plan& plan, size_t first, size_t last);

// Runs a plan on arrays in memory, any number of times. Each byte goes from the source straight to
// its place in the output.
class LiveRollout {
 public:
  LiveRollout(Plan plan, Notes& notes);

  // Fills `outputs`, in C order, with the plan's from `first` on. The results of a computation come
  // together. `sources` must hold their source_boxes.
  void convert(size_t first, std::span<std::byte* const> outputs,
               const std::map<size_t, View>& sources, int threads, Notes& notes);

 private:
  Transfer transfer_;
  std::atomic<size_t> overflows_told_ = 0;
};

}  // namespace tensorferry
