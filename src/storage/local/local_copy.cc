#include "storage/local/local_copy.h"

#include <algorithm>

#include "base/units.h"

namespace tensorferry {

void copy_content(const File& from, const File& to) {
  const int64_t size = from.size();
  std::string block(std::min(size, 16 * kMiB), '\0');
  for (int64_t done = 0; done < size; done += std::ssize(block)) {
    const int64_t bytes = std::min(std::ssize(block), size - done);
    from.read(done, block.data(), bytes);
    to.write(done, block.data(), bytes);
  }
}

void copy_to_new_file(const File& from, const Path& to) {
  File copy = File::create(to);
  copy_content(from, copy);
  copy.close();
}

LocalCopy::LocalCopy(Path file) : path_(std::move(file)) {
  const File original = File::open(path_);
  original.size();  // Refuses what is no regular file.
  if (!is_remote(path_)) return;
  path_ = folder_.emplace(scratch_folder()).path() / path_.filename();
  copy_to_new_file(original, path_);
}

}  // namespace tensorferry
