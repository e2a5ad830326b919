#pragma once

#include <map>

#include "formats/tensor.h"

namespace tensorferry {

// The leaves of the msgpack file that Orbax wrote up to 0.5, by array name.
struct Aggregate {
  std::map<std::string, Tensor> values;
  std::map<std::string, std::string> stored;  // Leaf name to the name of its zarr array.
  Strings texts;
};

Aggregate read_aggregate(const Path& file);

}  // namespace tensorferry
