#include "storage/local/local_folder.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>

namespace tensorferry {

namespace fs = std::filesystem;

CreatedFolders::CreatedFolders(Path folder) : folder_(std::move(folder)) {
  for (Path at = folder_; at.has_relative_path() && !is_present(at); at = at.parent_path())
    created_.push_back(at);
  create_folders(folder_);
}

CreatedFolders::~CreatedFolders() {
  for (const Path& folder : created_) rmdir(folder.c_str());
}

PrivateFolder::PrivateFolder(const Path& parent) {
  std::string name = parent / ".tensorferry-tmp-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) fail_system("write in", parent, errno);
  folder_ = name;
}

PrivateFolder::~PrivateFolder() {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

void create_folders(const Path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail_system("create", folder, error.value());
}

void write_once(const Path& path, std::string_view content) {
  if (is_present(path)) return;
  try {
    write_file(path, content);
  } catch (const EnvironmentError&) {
    // A mount may tell only at the close that another host was first.
    if (!is_present(path)) throw;
  }
  File::open(path.parent_path()).flush();
}

void remove_tree(const Path& path) {
  std::error_code error;
  fs::remove_all(path, error);
  if (error) fail_system("remove", path, error.value());
}

void flush_folders(const Path& root) {
  if (!is_folder(root)) return;
  for (const std::string& name : list_folder(root)) flush_folders(root / name);
  File::open(root).flush();
}

}  // namespace tensorferry
