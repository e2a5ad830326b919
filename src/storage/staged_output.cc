#include "storage/staged_output.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include "base/crypto.h"
#include "base/error.h"
#include "storage/cloud/bucket.h"
#include "storage/cloud/bucket_files.h"
#include "storage/local_folder.h"
#include "storage/location.h"
#include "storage/staging.h"

namespace tensorferry {
namespace {

namespace fs = std::filesystem;

constexpr size_t kLongestOwnName = 200;

bool is_within(const Path& inner, const Path& outer) {
  return std::mismatch(outer.begin(), outer.end(), inner.begin(), inner.end()).first == outer.end();
}

}  // namespace

std::unique_ptr<StagedOutput> StagedOutput::open(const Staging& staging, Notes& notes) {
  require_writable_kind(staging.destination);
  return is_remote(staging.destination) ? stage_in_bucket(staging, notes)
                                        : stage_locally(staging, notes);
}

bool StagedOutput::keeps_work() const {
  return !is_spent_ &&
         std::any_of(pieces_.begin(), pieces_.end(),
                     [](const std::optional<Piece>& piece) { return piece.has_value(); });
}

void check_destination(const Path& destination, const std::vector<Path>& sources, bool force) {
  require_writable_kind(destination);
  const Path real = real_path(destination);
  for (const Path& source : sources) {
    const Path real_source = real_path(source);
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
  // After a commit that was cut short, the staged output knows whose files these are.
  if (!force && !is_file(staging_folder(destination) / kCommitRecord)) fail_exists(destination);
}

Path staging_folder(const Path& destination) {
  const std::string name = destination.filename();
  return destination.parent_path() /
         (".tensorferry-tmp-" + (name.size() > kLongestOwnName ? sha256(name) : name));
}

int64_t free_space(const Path& path) {
  if (is_remote(path)) return INT64_MAX;
  Path folder = real_path(path).parent_path();
  while (!is_present(folder)) folder = folder.parent_path();
  std::error_code error;
  const fs::space_info space = fs::space(folder, error);
  // Mounted buckets may report no size at all.
  if (error || space.capacity == 0) return INT64_MAX;
  return static_cast<int64_t>(std::min<uintmax_t>(space.available, INT64_MAX));
}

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

std::string data_file_name(const std::string& stem, int64_t number) {
  return fmt::format("{}-{:05}", stem, number);
}

std::string part_name(const WorkShare& share) {
  return fmt::format("{}-of-{}", share.part, share.parts);
}

int64_t parts_in(const std::string& name) { return std::atoll(name.c_str() + name.rfind('-') + 1); }

void require_free(const Path& path, int64_t needed, int64_t free) {
  if (free >= needed) return;
  throw EnvironmentError(
      fmt::format("{} needs {} of disk, and {} is free. Make room, or write elsewhere.",
                  path.string(), format_bytes(needed), format_bytes(free)));
}

void note_other_plan(const Path& destination, Notes& notes) {
  notes.say(fmt::format(
      "starting afresh: the source or the options have changed since the unfinished run at {}.",
      destination.string()));
}

void fail_exists(const Path& destination) {
  fail("{} already exists. Choose another path, or pass --force to replace it.",
       destination.string());
}

void fail_busy(const Path& destination) {
  throw EnvironmentError(fmt::format(
      "another run is writing {}. Wait for it, or choose another path.", destination.string()));
}

}  // namespace tensorferry
