#pragma once

#include "storage/local/local_folder.h"

namespace tensorferry {

void copy_content(const File& from, const File& to);
// Creates `to`, and closes it.
void copy_to_new_file(const File& from, const Path& to);

// A file for a reader that knows only local paths. A local one is not copied.
class LocalCopy {
 public:
  explicit LocalCopy(Path file);

  const Path& path() const { return path_; }

 private:
  std::optional<PrivateFolder> folder_;
  Path path_;
};

}  // namespace tensorferry
