#include "storage/extent.h"

#include <cstring>

#include "base/error.h"
#include "base/units.h"

namespace tensorferry {

Extent Extent::in_memory(Path origin, std::string bytes) {
  const int64_t length = std::ssize(bytes);
  return {std::make_shared<Blob>(Blob{std::move(origin), std::move(bytes)}), 0, length};
}

ExtentReader::ExtentReader(Extent extent) : extent_(std::move(extent)) {
  if (!extent_.blob->bytes) file_.emplace(File::open(extent_.blob->path));
}

void ExtentReader::read(int64_t offset, void* data, int64_t bytes) const {
  if (offset + bytes > extent_.length) {
    fail_damaged("{} holds a value that is shorter than its metadata says",
                 extent_.blob->path.string());
  }
  if (file_) {
    file_->read(extent_.offset + offset, data, bytes);
  } else {
    std::memcpy(data, extent_.blob->bytes->data() + extent_.offset + offset, bytes);
  }
}

std::string read_extent(const Extent& extent) {
  require_whole(extent, "the checkpoint's metadata");
  std::string bytes(extent.length, '\0');
  ExtentReader(extent).read(0, bytes.data(), extent.length);
  return bytes;
}

void require_whole(const Extent& extent, std::string_view owner) {
  if (extent.blob->bytes) return;
  const Path& path = extent.blob->path;
  std::error_code missing;
  const auto size = static_cast<int64_t>(std::filesystem::file_size(path, missing));
  if (missing == std::errc::permission_denied) fail_system("open", path, missing.value());
  if (missing) fail_damaged("{} is missing, and {} is stored in it", path.string(), owner);
  if (extent.offset + extent.length <= size) return;
  if (size < kKiB) read_file(path);  // Tells a Git LFS pointer from a truncated file.
  fail_damaged("{} is truncated: it has {} bytes, and {} needs {}", path.string(), size, owner,
               extent.offset + extent.length);
}

}  // namespace tensorferry
