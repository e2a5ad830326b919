#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "storage/file.h"

namespace tensorferry {

// A file, or bytes that were decoded from one.
struct Blob {
  Path path;
  std::optional<std::string> bytes;
};

// A range of a blob. Without a blob, it stands for a value that is absent.
struct Extent {
  std::shared_ptr<const Blob> blob;
  int64_t offset = 0;
  int64_t length = 0;

  static Extent in_memory(Path origin, std::string bytes);
  explicit operator bool() const { return blob != nullptr; }
  Extent part(int64_t start, int64_t bytes) const { return {blob, offset + start, bytes}; }
};

// Files are open only while they are read, since a checkpoint may have more than a process may
// hold.
class ExtentReader {
 public:
  explicit ExtentReader(Extent extent);
  void read(int64_t offset, void* data, int64_t bytes) const;

 private:
  Extent extent_;
  std::optional<File> file_;
};

std::string read_extent(const Extent& extent);

// Fails, naming `owner`, if the file is missing or ends before the extent does.
void require_whole(const Extent& extent, std::string_view owner);

}  // namespace tensorferry
