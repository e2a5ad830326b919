#pragma once

#include <atomic>

#include "formats/orbax/key_value_store.h"
#include "formats/tensor.h"

namespace tensorferry {

// What the arrays of one tree share.
struct ZarrStore {
  Path folder;
  std::shared_ptr<const KeyValueStore> values;
  bool zarr3 = false;
  // The writer promises that it stored all-zero chunks too, so an absent one is damage.
  bool has_every_chunk = false;
  std::shared_ptr<std::atomic<int64_t>> opened_chunks = std::make_shared<std::atomic<int64_t>>();
};

bool has_zarr_array(const ZarrStore& store, const std::string& name);
Tensor open_zarr_array(const ZarrStore& store, const std::string& name);

}  // namespace tensorferry
