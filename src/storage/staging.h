#pragma once

#include "base/units.h"
#include "storage/staged_output.h"

// What the three kinds of staged output share.
namespace tensorferry {

// Present in the staging folder from just before the destination is touched.
constexpr const char* kCommitRecord = "committing";
// Where nothing is renamed as a whole, present from just after the last marker.
constexpr const char* kCommittedRecord = "committed";

// Null where the file system cannot rename a folder or has no locks.
std::unique_ptr<StagedOutput> stage_locally(const Staging& staging);
std::unique_ptr<StagedOutput> stage_on_mount(const Staging& staging);
std::unique_ptr<StagedOutput> stage_in_bucket(const Staging& staging);
int64_t bucket_requests(const Path& destination, WorkShare::Role role, int64_t pieces,
                        int64_t declared_files);

// How many declared files are kept open.
int64_t most_open_outputs();

// The path of one of an output's files.
Path inside(const Path& output, const std::string& name);
// When a file is put in place. It is 0 for most. Markers follow in their order, and among equals
// those further out.
using Rank = std::pair<int64_t, int64_t>;
Rank rank_of(const Strings& markers, const std::string& file);

std::string data_file_name(const std::string& stem, int64_t number);
// "3-of-8", and back to its 8.
std::string part_name(const WorkShare& share);
int64_t parts_in(const std::string& name);

void require_free(const Path& path, int64_t needed, int64_t free);
[[noreturn]] void fail_exists(const Path& destination);
[[noreturn]] void fail_busy(const Path& destination);

}  // namespace tensorferry
