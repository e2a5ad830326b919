#include "storage/extent.h"

#include <cstring>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/units.h"
#include "kernels/crc32c.h"
#include "storage/read_ahead.h"

namespace tensorferry {
namespace {

constexpr int kReadsThatShowOrder = 3;

}  // namespace

std::shared_ptr<const Blob> Blob::of(const Path& file) {
  return std::make_shared<Blob>(Blob{file, {}, find_remote(file)});
}

Extent Extent::in_memory(Path origin, std::string bytes) {
  const int64_t length = std::ssize(bytes);
  return {std::make_shared<Blob>(Blob{std::move(origin), std::move(bytes)}), 0, length};
}

ExtentReader::ExtentReader(Extent extent, bool is_read_through)
    : extent_(std::move(extent)), reads_in_order_(is_read_through ? kReadsThatShowOrder : 0) {
  if (extent_.is_remote()) {
    require_whole(extent_, "a value");
  } else if (!extent_.blob->bytes) {
    file_.emplace(File::open(extent_.blob->path));
  }
}

ExtentReader::~ExtentReader() = default;

void ExtentReader::read_remote(int64_t offset, void* data, int64_t bytes) {
  if (bytes == 0 || Prefetch::serve(extent_.part(offset, bytes), data)) return;
  reads_in_order_ = std::exchange(last_end_, offset + bytes) == offset
                        ? std::min(reads_in_order_ + 1, kReadsThatShowOrder)
                        : 0;
  if (reads_in_order_ < kReadsThatShowOrder)
    return extent_.blob->remote->read(extent_.offset + offset, data, bytes);
  if (!ahead_) ahead_ = std::make_unique<ReadAhead>(extent_);
  ahead_->read(offset, static_cast<std::byte*>(data), bytes);
}

void ExtentReader::read(int64_t offset, void* data, int64_t bytes) {
  if (offset + bytes > extent_.length) {
    fail_damaged("{} holds a value that is shorter than its metadata says",
                 extent_.blob->path.string());
  }
  if (file_) {
    file_->read(extent_.offset + offset, data, bytes);
  } else if (extent_.is_remote()) {
    read_remote(offset, data, bytes);
  } else if (bytes > 0) {
    std::memcpy(data, extent_.blob->bytes->data() + extent_.offset + offset, bytes);
  }
}

std::string read_extent(const Extent& extent) {
  require_whole(extent, "the checkpoint's metadata");
  require_at_most(extent.length, kMaxMetadataBytes, "bytes in one piece of metadata",
                  extent.blob->path.native());
  std::string bytes(extent.length, '\0');
  ExtentReader(extent).read(0, bytes.data(), extent.length);
  return bytes;
}

uint32_t crc32c_of(const Extent& extent) {
  ExtentReader reader(extent, /*is_read_through=*/true);
  std::string block(std::min(extent.length, 256 * kKiB), '\0');
  uint32_t crc = 0;
  for (int64_t done = 0; done < extent.length; done += std::ssize(block)) {
    throw_if_interrupted();
    const int64_t bytes = std::min(std::ssize(block), extent.length - done);
    reader.read(done, block.data(), bytes);
    crc = crc32c(block.data(), bytes, crc);
  }
  return crc;
}

void require_whole(const Extent& extent, std::string_view owner) {
  if (extent.blob->bytes) return;
  const Path& path = extent.blob->path;
  const std::optional<int64_t> found =
      extent.is_remote() ? extent.blob->remote->size() : size_of_file(path);
  if (!found) fail_absent("{} is missing, and {} is stored in it", path.string(), owner);
  const int64_t size = *found;
  if (extent.offset + extent.length <= size) return;
  if (size < kKiB) read_file(path);  // Tells a Git LFS pointer from a truncated file.
  fail_damaged("{} is truncated: it has {} bytes, and {} needs {}", path.string(), size, owner,
               extent.offset + extent.length);
}

}  // namespace tensorferry
