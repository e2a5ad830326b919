#include "storage/staged_output.h"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>

#include "base/error.h"

namespace tensorferry {
namespace {

namespace fs = std::filesystem;

bool is_within(const Path& inner, const Path& outer) {
  return std::mismatch(outer.begin(), outer.end(), inner.begin(), inner.end()).first == outer.end();
}

[[noreturn]] void fail_exists(const Path& destination) {
  fail("{} already exists. Choose another path, or pass --force to replace it.",
       destination.string());
}

void flush_folders(const Path& root) {
  if (!is_folder(root)) return;
  for (const std::string& name : list_folder(root)) flush_folders(root / name);
  File::open(root).flush();
}

bool rename_with(const Path& from, const Path& to, unsigned flags) {
  return renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), flags) == 0;
}

}  // namespace

void check_destination(const Path& destination, const std::vector<Path>& sources, bool force) {
  const Path real = fs::weakly_canonical(destination);
  for (const Path& source : sources) {
    const Path real_source = fs::weakly_canonical(source);
    if (is_within(real_source, real) || is_within(real, real_source) ||
        is_within(source, destination)) {
      fail(
          "the destination {} overlaps the source {}, which is never changed. Choose a path "
          "outside it.",
          destination.string(), source.string());
    }
  }
  if (!is_present(destination)) return;
  if (is_within(fs::current_path(), real)) {
    fail(
        "the destination {} holds the current folder, so it cannot be replaced. Name a new folder.",
        destination.string());
  }
  if (!force) fail_exists(destination);
}

int64_t free_space(const Path& path) {
  Path folder = fs::weakly_canonical(path).parent_path();
  while (!is_present(folder)) folder = folder.parent_path();
  std::error_code error;
  const fs::space_info space = fs::space(folder, error);
  // Mounted buckets may report no size at all.
  if (error || space.capacity == 0) return INT64_MAX;
  return static_cast<int64_t>(std::min<uintmax_t>(space.available, INT64_MAX));
}

StagedOutput::StagedOutput(Path destination, bool replace)
    : destination_(std::move(destination)), replace_(replace) {
  // A link to a folder usually points at a larger disk, so the output goes there.
  if (is_folder(destination_)) destination_ = fs::canonical(destination_);
  const Path parent = destination_.parent_path();
  for (Path folder = parent; !is_present(folder); folder = folder.parent_path()) {
    created_parents_.push_back(folder);
  }
  std::error_code error;
  fs::create_directories(parent, error);
  if (error) fail_system("create", parent, error.value());
  std::string name = parent / ".tensorferry-tmp-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) fail_system("write in", parent, errno);
  folder_ = name;
}

StagedOutput::~StagedOutput() {
  std::error_code ignored;
  if (!folder_.empty()) fs::remove_all(folder_, ignored);
  // Only empty folders go, so after a commit these stay.
  for (const Path& folder : created_parents_) fs::remove(folder, ignored);
}

void StagedOutput::commit() {
  flush_folders(path());
  const bool exists = is_present(destination_);
  if (exists && !replace_) fail_exists(destination_);
  if (!rename_with(path(), destination_, exists ? RENAME_EXCHANGE : RENAME_NOREPLACE)) {
    if (errno == EEXIST) fail_exists(destination_);
    // Network file systems lack those flags, and need two steps.
    const Path old = folder_ / "old";
    if (exists && !rename_with(destination_, old, 0)) fail_system("replace", destination_, errno);
    if (!rename_with(path(), destination_, 0)) {
      const int code = errno;
      if (exists && !rename_with(old, destination_, 0)) {
        folder_.clear();
        fail_system("put back the old output, which is kept at", old, errno);
      }
      fail_system("rename the output to", destination_, code);
    }
  }
  File::open(destination_.parent_path()).flush();
}

}  // namespace tensorferry
