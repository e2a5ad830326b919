#pragma once

#include <functional>

#include "base/resources.h"
#include "kernels/strided_copy.h"
#include "model/weights.h"
#include "plan/plan.h"

namespace tensorferry {

// This folder compares two checkpoints element by element, and names the fault behind a difference.
// `tally` counts what differs, `evidence` gathers sums and tests hypotheses, and `diagnosis`
// chooses the explanation that holds on every element.

// One weight as two checkpoints hold it.
struct Pair {
  // A tensor, and where the block lies in it.
  struct End {
    const Tensor* tensor = nullptr;
    Placement placement;
    std::shared_ptr<const Tensor> computed;  // Keeps one that is in no tree.
  };

  Shape block;
  End subject;
  End reference;
  // From the reference's values to the subject's, and back.
  Arithmetic forth;
  Arithmetic back;
  // Between two checkpoints of one side: what a trip through the other side would do.
  Fold round_trip;

  Role role;  // Empty for a tensor that is compared by its name alone.
  int64_t layer = -1;
  int64_t expert = -1;

  // For diagnosis.
  int64_t inputs = 0;         // Of a matrix.
  bool inputs_first = false;  // In the subject.
  int64_t head_dim = 0;       // If the weight's heads are rotated.

  int64_t count() const { return element_count(block); }
  // Whether a right copy has the very same bits.
  bool is_verbatim() const {
    return subject.tensor->dtype == reference.tensor->dtype && forth.is_none() &&
           round_trip.to_hf.is_none();
  }
  // The whole of two tensors of one shape.
  static Pair of_tensors(const Tensor& subject, const Tensor& reference);
};

// The same elements on both sides, each in its own dtype.
struct PairedRun {
  size_t pair = 0;
  int worker = 0;
  int64_t position = 0;  // Of the first, in the subject's order.
  int64_t count = 0;
  const std::byte* subject = nullptr;
  const std::byte* reference = nullptr;
};

// A box of the subject's tensor on both sides.
struct PairedTile {
  size_t pair = 0;
  int worker = 0;
  View subject;
  View reference;  // In C order. Where the subject holds another weight, it has zeros.
};

// Streams the pairs past `visit`, on all workers, with the reference rearranged as the subject is.
// Nothing is written but scratch.
void stream_tiles(const std::vector<Pair>& pairs, Tiling tiling, const Resources& resources,
                  const std::function<void(const PairedTile&)>& visit);

// The same, run by run. `position` is exact under Tiling::kOutputOrder; the other order is faster
// for stacked tensors.
void stream_pairs(const std::vector<Pair>& pairs, Tiling tiling, const Resources& resources,
                  const std::function<void(const PairedRun&)>& visit);

}  // namespace tensorferry
