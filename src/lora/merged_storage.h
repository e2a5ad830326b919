#pragma once

#include "lora/factor_reader.h"

namespace tensorferry {

// All that an adapter does to one tensor of the base, which may hold many weights.
struct TensorChanges {
  // Where a weight lies in the tensor, and what gives the adapter's values the tensor's fold.
  struct Place {
    Shape block;
    Placement placement;
    Arithmetic fold;
  };
  struct Added : Place {
    LoraUpdate update;
    FactorReader::Request a;
    FactorReader::Request b;
  };
  struct Replaced : Place {
    Replacement with;
  };

  std::shared_ptr<FactorReader> reader;
  std::vector<Replaced> replaced;  // These come first.
  std::vector<Added> added;
};

// A lazy tensor of the changed values, which only feeds read. A base without storage is zeros.
Tensor merged_tensor(const Tensor& base, TensorChanges changes);

// The scale that a kernel's first factors are merged with, if it has any.
std::optional<double> merged_scale(const Tensor& tensor);
// A merged kernel with another such scale, and its other scales in proportion.
Tensor merged_with_scale(const Tensor& tensor, double scale);

}  // namespace tensorferry
