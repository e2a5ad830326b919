#pragma once

#include "plan/schedule.h"

// A feed checks a source's digest only if its reads cover the source once. A part, or a run that
// resumes, may read less, and would give damaged values a new and sound digest.
namespace tensorferry {

// The sources with a digest whose first task is of this part. Call it before `keep_only`.
std::vector<size_t> digests_of_part(const Workload& workload, const std::vector<int64_t>& owners,
                                    int64_t part);

// Reads whole those of them that the workload does not check, but for those that it no longer reads
// if `trusts_finished`. Throws DamageError.
void check_digests(const Workload& workload, std::vector<size_t> sources, bool trusts_finished,
                   const Resources& resources);

}  // namespace tensorferry
