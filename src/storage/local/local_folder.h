#pragma once

// This folder writes output to a file system. On a disk it keeps a journal of what is written, and
// commits by renaming a folder. On a mount that cannot rename a folder or share locks, it writes
// files from front to back and keeps other runs away with a lease.

#include <vector>

#include "storage/file.h"

namespace tensorferry {

// Creates a folder and its parents. Those that it made go with it, if they are empty by then.
class CreatedFolders {
 public:
  explicit CreatedFolders(Path folder);
  CreatedFolders(const CreatedFolders&) = delete;
  CreatedFolders& operator=(const CreatedFolders&) = delete;
  ~CreatedFolders();

  const Path& path() const { return folder_; }

 private:
  Path folder_;
  std::vector<Path> created_;  // Innermost first.
};

// A folder with a new name, which goes with this object.
class PrivateFolder {
 public:
  explicit PrivateFolder(const Path& parent);
  PrivateFolder(const PrivateFolder&) = delete;
  PrivateFolder& operator=(const PrivateFolder&) = delete;
  ~PrivateFolder();

  const Path& path() const { return folder_; }

 private:
  Path folder_;
};

void create_folders(const Path& folder);
// For a file whose name tells its content, and which several hosts may write at once.
void write_once(const Path& path, std::string_view content);
// Fails if anything stays.
void remove_tree(const Path& path);
// Makes the names in it, and in the folders below, survive a power cut.
void flush_folders(const Path& root);

}  // namespace tensorferry
