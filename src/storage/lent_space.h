#pragma once

#include "storage/file.h"

namespace tensorferry {

// Where a piece of an output will lie. Until it is written, its writer may keep anything there.
struct LentSpace {
  const File* file = nullptr;
  int64_t offset = 0;
};

}  // namespace tensorferry
