#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "storage/file.h"

namespace tensorferry {

// A file, or bytes that were decoded from one.
struct Blob {
  // A remote file is pinned to the version that it has now.
  static std::shared_ptr<const Blob> of(const Path& file);

  Path path;
  std::optional<std::string> bytes;
  std::shared_ptr<const RemoteFile> remote;
};

// A range of a blob. Without a blob, it stands for a value that is absent.
struct Extent {
  std::shared_ptr<const Blob> blob;
  int64_t offset = 0;
  int64_t length = 0;
  std::optional<uint32_t> digest;  // Its CRC-32C, where that is stored elsewhere.

  static Extent in_memory(Path origin, std::string bytes);
  explicit operator bool() const { return blob != nullptr; }
  bool is_remote() const { return blob && blob->remote; }
  Extent part(int64_t start, int64_t bytes) const { return {blob, offset + start, bytes}; }
};

class ReadAhead;

// Files are open only while they are read, since a checkpoint may have more than a process may
// hold. For one thread.
class ExtentReader {
 public:
  // `is_read_through` promises reads from front to back, which is otherwise found out.
  explicit ExtentReader(Extent extent, bool is_read_through = false);
  ~ExtentReader();
  void read(int64_t offset, void* data, int64_t bytes);

 private:
  void read_remote(int64_t offset, void* data, int64_t bytes);

  Extent extent_;
  std::optional<File> file_;
  std::unique_ptr<ReadAhead> ahead_;
  int64_t last_end_ = 0;
  int reads_in_order_;
};

std::string read_extent(const Extent& extent);
uint32_t crc32c_of(const Extent& extent);

// Fails, naming `owner`, if the file is missing or ends before the extent does.
void require_whole(const Extent& extent, std::string_view owner);

}  // namespace tensorferry
