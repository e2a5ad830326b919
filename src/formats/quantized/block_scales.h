#pragma once

#include <list>
#include <mutex>
#include <optional>

#include "formats/tensor.h"

namespace tensorferry {

// Where two codes share a byte, the low half comes first.
enum class Coding : uint8_t {
  kFp8,    // E4M3 of [..., rows, columns].
  kInt4,   // Each integer plus 8, in int32 of [..., rows, columns / 8].
  kFp4,    // E2M1 in bytes of [..., rows, columns / 2], with an exponent for each 32.
  kMxfp4,  // The same in bytes of [..., outputs, groups, 16], for a weight of [..., inputs,
           // outputs].
};

std::string_view name_of(Coding coding);

// The scales of some blocks, in C order.
struct ScaleValues {
  Box blocks;
  std::shared_ptr<const std::vector<float>> values;
};

// Keeps the tensors of scales that were read last. An Orbax chunk can only be decoded whole, and
// every tile of a kernel needs a little of it.
class ScaleCache {
 public:
  ScaleValues read(const Tensor& scales);

 private:
  std::mutex mutex_;
  std::list<std::pair<std::shared_ptr<const TensorStorage>, ScaleValues>> held_;
};

// The scales of a quantised weight, in the weight's own axes.
struct BlockScales {
  Coding coding = Coding::kFp8;
  Shape block;  // The elements that share a scale, for each axis.
  Tensor tensor;
  bool is_transposed = false;  // `tensor` has its last two axes the other way round.
  std::shared_ptr<ScaleCache> cache;

  // At least those of these elements.
  ScaleValues read(const Box& elements) const;
};

// A weight that is read from codes and scales.
class QuantizedStorage : public TensorStorage {
 public:
  virtual BlockScales scales() const = 0;
  // As they are stored.
  virtual Tensor codes() const = 0;
};

// Null for a tensor that is not dequantised.
inline const QuantizedStorage* as_quantized(const Tensor& tensor) {
  return dynamic_cast<const QuantizedStorage*>(tensor.storage.get());
}

}  // namespace tensorferry
