#pragma once

#include <memory>
#include <string>

#include "storage/extent.h"

namespace tensorferry {

// What zarr is stored in.
class KeyValueStore {
 public:
  virtual ~KeyValueStore() = default;
  // An empty extent when there is no such key.
  virtual Extent find(const std::string& key) const = 0;
};

// One file for each key.
std::shared_ptr<const KeyValueStore> open_plain_store(const Path& folder);

}  // namespace tensorferry
