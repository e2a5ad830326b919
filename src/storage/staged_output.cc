#include "storage/staged_output.h"

#include <algorithm>

#include "base/crypto.h"
#include "base/error.h"
#include "base/threads.h"
#include "storage/local/mount.h"
#include "storage/location.h"
#include "storage/staging.h"

namespace tensorferry {
namespace {

namespace fs = std::filesystem;

constexpr size_t kLongestOwnName = 200;
constexpr std::string_view kSourcesRecord = "sources-";
constexpr size_t kMaxRecordsRead = 4;

}  // namespace

std::unique_ptr<StagedOutput> StagedOutput::open(const Staging& staging, Notes& /*notes*/) {
  require_writable_kind(staging.destination);
  if (is_remote(staging.destination)) return stage_in_bucket(staging);
  // A link usually points at a larger disk, so the output goes there.
  Staging real = staging;
  if (is_folder(real.destination) || is_file(real.destination))
    real.destination = real_path(real.destination);
  std::unique_ptr<StagedOutput> local =
      is_loose_mount(real.destination) ? nullptr : stage_locally(real);
  return local ? std::move(local) : stage_on_mount(real);
}

bool StagedOutput::holds(const Piece& piece) const {
  const std::optional<Piece>& held = pieces_[piece.number];
  return held && held->has_bytes_of(piece);
}

std::string StagedOutput::record_name() const {
  return std::string(kSourcesRecord) + staging_.sources_digest;
}

void StagedOutput::meet(const Path& file, const std::function<std::string()>& read) {
  const bool is_own = file.parent_path().filename() == staging_.fingerprint;
  const std::string name = file.filename();
  if (!name.starts_with(kSourcesRecord)) return;
  met_other_plan_ |= !is_own;
  if (name == record_name()) return;
  is_in_doubt_ |= is_own;
  if (earlier_sources_.size() < kMaxRecordsRead) earlier_sources_.push_back(read());
}

void StagedOutput::meet_records_in(const Path& local_staging) {
  for (const std::string& plan : list_folder(local_staging)) {
    // Parts make and remove folders of their own here at any time.
    std::error_code gone;
    for (const fs::directory_entry& entry : fs::directory_iterator(local_staging / plan, gone))
      meet(entry.path(), [&] { return read_file(entry.path()); });
    if (gone && plan == staging_.fingerprint)
      fail_system("list", local_staging / plan, gone.value());
  }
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
  if (!is_remote(real) && is_folder(real) && Mount::of(real).point == real) {
    fail(
        "{0} is a mount point, and output is built beside its destination. Name a folder in it, as "
        "in {0}/model.",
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

int64_t free_scratch_space() { return free_space(scratch_folder() / "new"); }

void require_scratch_room(int64_t bytes) {
  const int64_t free = bytes == 0 ? 0 : free_scratch_space();
  if (free >= bytes) return;
  throw EnvironmentError(fmt::format(
      "this needs {} of scratch in {}, and {} is free. Set TMPDIR to a folder that has room, or "
      "raise --memory.",
      format_bytes(bytes), scratch_folder().string(), format_bytes(free)));
}

bool is_staged_in_place(const Path& destination) {
  return !is_remote(destination) && !is_loose_mount(destination);
}

int64_t most_open_outputs() { return most_open_files() / 8; }

bool would_lend_space(WorkShare::Role role, int64_t declared_files) {
  return role == WorkShare::Role::kWhole && declared_files <= most_open_outputs();
}

StagingCost staging_cost(const Path& destination, WorkShare::Role role, int64_t pieces,
                         int64_t bytes, int64_t declared_files) {
  if (is_remote(destination))
    return {bucket_requests(destination, role, pieces, declared_files), bytes};
  return {0, declared_files > 0 && is_loose_mount(destination) ? bytes : 0};
}

Path inside(const Path& output, const std::string& name) {
  return name.empty() ? output : path_inside(output, name);
}

Rank rank_of(const Strings& markers, const std::string& file) {
  const auto found = std::find(markers.begin(), markers.end(), Path(file).filename().string());
  if (found == markers.end()) return {0, 0};
  return {1 + (found - markers.begin()), -std::count(file.begin(), file.end(), '/')};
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

void fail_exists(const Path& destination) {
  fail("{} already exists. Choose another path, or pass --force to replace it.",
       destination.string());
}

void fail_busy(const Path& destination) {
  throw EnvironmentError(fmt::format(
      "another run is writing {}. Wait for it, or choose another path.", destination.string()));
}

}  // namespace tensorferry
