// Single files that are small or quickly made, and so are not staged in pieces.

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "base/error.h"
#include "storage/gcs/bucket_files.h"
#include "storage/local/local_folder.h"
#include "storage/local/mount.h"
#include "storage/location.h"
#include "storage/staged_output.h"

namespace tensorferry {
namespace {

// For a mount that can neither link nor rename without replacing. It shows a file once that is
// closed, and refuses then if another host was first.
bool create_in_place(const Path& destination, std::string_view content) {
  std::optional<File> file = File::create_if_absent(destination);
  if (!file) return false;
  try {
    file->write(0, content.data(), std::ssize(content));
  } catch (const EnvironmentError&) {
    file.reset();
    unlink(destination.c_str());
    throw;
  }
  try {
    file->flush();
    file->close();
    return true;
  } catch (const EnvironmentError&) {
    file.reset();
    if (size_of_file(destination).value_or(0) > 0 && read_file(destination) != content)
      return false;
    throw;
  }
}

}  // namespace

void publish_file(const Path& destination, const std::function<void(const Path&)>& create) {
  require_writable_kind(destination);
  const CreatedFolders parents(is_remote(destination) ? scratch_folder()
                                                      : destination.parent_path());
  const PrivateFolder folder(parents.path());
  const Path file = folder.path() / "new";
  create(file);
  if (is_remote(destination)) return upload_file(file, destination, staging_folder(destination));
  if (std::rename(file.c_str(), destination.c_str()) != 0)
    fail_system("rename the output to", destination, errno);
  File::open(destination.parent_path()).flush();
}

bool publish_if_absent(const Path& destination, std::string_view content) {
  require_writable_kind(destination);
  if (is_remote(destination)) {
    const bool is_new = replace_text(destination, content, "0").has_value();
    bucket_store().forget(destination);
    return is_new;
  }
  if (is_present(destination)) return false;
  const CreatedFolders parents(destination.parent_path());
  if (Mount::of(destination).may_be_bucket()) return create_in_place(destination, content);
  const PrivateFolder folder(parents.path());
  const Path file = folder.path() / "new";
  write_file(file, content);
  if (renameat2(AT_FDCWD, file.c_str(), AT_FDCWD, destination.c_str(), RENAME_NOREPLACE) != 0 &&
      (errno == EEXIST || link(file.c_str(), destination.c_str()) != 0)) {
    return errno != EEXIST && create_in_place(destination, content);
  }
  File::open(parents.path()).flush();
  return true;
}

}  // namespace tensorferry
