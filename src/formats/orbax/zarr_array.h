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
  // Of all its arrays so far.
  struct Counts {
    std::atomic<int64_t> chunks = 0;
    std::atomic<int64_t> absent_chunks = 0;
  };
  std::shared_ptr<Counts> counts = std::make_shared<Counts>();
};

bool has_zarr_array(const ZarrStore& store, const std::string& name);
Tensor open_zarr_array(const ZarrStore& store, const std::string& name);

}  // namespace tensorferry
