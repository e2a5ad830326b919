#pragma once

#include "base/units.h"
#include "storage/staged_output.h"

// What the two kinds of staged output share.
namespace tensorferry {

// Appended pieces are gathered in files of about this size.
constexpr int64_t kDataFileBytes = 2 * kGiB;
// Present in the staging folder from just before the destination is touched.
constexpr const char* kCommitRecord = "committing";

std::unique_ptr<StagedOutput> stage_locally(const Staging& staging, Notes& notes);
std::unique_ptr<StagedOutput> stage_in_bucket(const Staging& staging, Notes& notes);

std::string data_file_name(const std::string& stem, int64_t number);
// "3-of-8", and back to its 8.
std::string part_name(const WorkShare& share);
int64_t parts_in(const std::string& name);

void require_free(const Path& path, int64_t needed, int64_t free);
void note_other_plan(const Path& destination, Notes& notes);
[[noreturn]] void fail_exists(const Path& destination);
[[noreturn]] void fail_busy(const Path& destination);

}  // namespace tensorferry
