#pragma once

#include "storage/file.h"

namespace tensorferry {

// A line of the kernel's table of mounts.
struct Mount {
  // The one that `path` is on, or will be once it is created.
  static Mount of(const Path& path);
  static Mount find(const Path& real, std::string_view table);

  // It may hold objects, which want to be written once, from front to back.
  bool may_be_bucket() const;
  bool has_local_locks() const;
  // A sentence that says where to write instead of `path`.
  std::string other_place(const Path& path) const;

  Path point;
  Path root;  // What the file system calls the folder that is mounted.
  std::string type;
  std::string source;
  Strings options;
};

// Whether output there can be neither written in place nor guarded by a lock.
bool is_loose_mount(const Path& path);
// Whether an errno of `rename` says that the file system cannot do that kind of rename.
bool means_no_rename(int code);

}  // namespace tensorferry
