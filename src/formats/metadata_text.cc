#include "formats/metadata_text.h"

#include <algorithm>

namespace tensorferry {
namespace {

constexpr int64_t kTextStepBytes = 256 * kKiB;

// Of the text before a hole, give or take a step. UTF-16 has zero bytes, but never four in a row.
int64_t bytes_before_hole(const File& file, int64_t offset, int64_t bytes) {
  for (int64_t end = kTextStepBytes; end < bytes; end *= 2) {
    uint32_t last = 0;
    file.read(offset + end - int64_t{sizeof last}, &last, sizeof last);
    if (last == 0) return end;
  }
  return bytes;
}

}  // namespace

std::string read_metadata_text(const File& file, const Path& path, int64_t offset, int64_t bytes) {
  std::string text(is_remote(path) ? bytes : bytes_before_hole(file, offset, bytes), '\0');
  file.read(offset, text.data(), std::ssize(text));
  return text;
}

std::string read_metadata_text(const Path& path) {
  const File file = File::open(path);
  require_at_most(file.size(), kMaxMetadataBytes, "bytes", path.native());
  std::string text = read_metadata_text(file, path, 0, file.size());
  refuse_lfs_pointer(text, path);
  return text;
}

std::string read_metadata_text(const Extent& extent) {
  const Blob& blob = *extent.blob;
  if (blob.bytes || extent.length <= kTextStepBytes || extent.length > kMaxMetadataBytes)
    return read_extent(extent);
  require_whole(extent, "the checkpoint's metadata");
  return read_metadata_text(File::open(blob.path), blob.path, extent.offset, extent.length);
}

}  // namespace tensorferry
