#pragma once

#include <vector>

#include "storage/file.h"

namespace tensorferry {

// Refuses a destination that exists (unless `force`), or that would overwrite or lie in one of
// `sources`.
void check_destination(const Path& destination, const std::vector<Path>& sources, bool force);

// Bytes free on the disk that `path` will be created on.
int64_t free_space(const Path& path);

// A file or folder that is built beside its destination and renamed into place, so that it is
// whole or absent. Without a commit, everything is removed.
class StagedOutput {
 public:
  StagedOutput(Path destination, bool replace);
  StagedOutput(const StagedOutput&) = delete;
  StagedOutput& operator=(const StagedOutput&) = delete;
  ~StagedOutput();

  // Where to create the output.
  Path path() const { return folder_ / "new"; }
  const Path& scratch_folder() const { return folder_; }
  // The files must be flushed already. An old output stays until the new one takes its place.
  void commit();

 private:
  Path destination_;
  bool replace_;
  Path folder_;
  std::vector<Path> created_parents_;  // Innermost first.
};

}  // namespace tensorferry
