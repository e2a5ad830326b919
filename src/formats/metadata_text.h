#pragma once

#include <string>

#include "storage/extent.h"

// JSON ends at a zero byte. So these stop reading at a hole, whatever size a sparse file claims.
namespace tensorferry {

std::string read_metadata_text(const File& file, const Path& path, int64_t offset, int64_t bytes);
std::string read_metadata_text(const Path& path);
std::string read_metadata_text(const Extent& extent);

}  // namespace tensorferry
