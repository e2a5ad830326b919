#pragma once

#include <string>
#include <vector>

#include "base/json_fwd.h"
#include "formats/tensor.h"

// Our headers hold each tensor's CRC-32C among their metadata, which other readers pass over. A
// tool that changes tensors may copy that metadata, so it counts only in the header that we wrote.
namespace tensorferry {

inline constexpr const char* kSafetensorsMetadata = "__metadata__";

// The start of a file, up to its first tensor. Its length does not depend on the digests.
class SafetensorsHeader {
 public:
  // In the order that they lie in.
  explicit SafetensorsHeader(const std::vector<const TensorInfo*>& tensors);

  // In the file. One past the last tensor gives the file's size.
  int64_t offset_of(size_t tensor) const { return offsets_[tensor]; }
  std::string format(const std::vector<uint32_t>& digests) const;

 private:
  std::string text_;
  std::vector<int64_t> offsets_;
  std::vector<size_t> in_name_order_;
};

// In the order of the tensors' names. None unless `text` is as we wrote it.
std::vector<uint32_t> read_digests(std::string text, const Json& metadata, size_t tensors);

}  // namespace tensorferry
