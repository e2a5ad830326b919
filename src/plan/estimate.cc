#include "plan/estimate.h"

#include "plan/parts.h"

namespace tensorferry {
namespace {

// Counts the files that a writer declares when it is opened.
class DeclaredFiles : public StagedOutput {
 public:
  explicit DeclaredFiles(const Destination& destination)
      : StagedOutput({destination.path, false, "", 0, destination.share}) {}

  void declare(const std::string& /*file*/, int64_t /*bytes*/) override { ++count; }
  bool lends_space() const override {
    return is_staged_in_place(staging_.destination) && would_lend_space(staging_.share.role, count);
  }

  int64_t require_room(int64_t) const override { return 0; }
  Path scratch_folder() const override { return {}; }
  void write(size_t, const std::string&, int64_t, const Spans&) override {}
  void append(size_t, const std::string&, const Spans&) override {}
  void leave() override {}
  void settle() override {}
  void write_head(const std::string&, std::string_view) override {}
  Path path() const override { return {}; }
  void commit() override {}
  void discard() override {}

  int64_t count = 0;
};

// An output that does not fit will be written elsewhere, so its scratch is told as if there were
// room.
int64_t expected_scratch_room(const Plan& plan, const Destination& destination) {
  if (!is_staged_in_place(destination.path)) return free_scratch_space();
  const int64_t left = free_space(destination.path) - expected_bytes(plan, destination);
  return left < 0 ? INT64_MAX : left;
}

}  // namespace

Estimate estimate(const Transfer& transfer, const Destination& destination, const Budget& budget) {
  const WorkShare& share = destination.share;
  const Workload& whole = transfer.workload();
  const std::vector<int64_t> owners = split_into_parts(whole, share.parts);
  Estimate result;
  std::vector<bool> is_wanted(owners.size());
  int64_t pieces = 0;
  for (size_t task = 0; task < owners.size(); ++task) {
    if (owners[task] != share.part) continue;
    is_wanted[task] = share.role != WorkShare::Role::kCommit;
    result.bytes += whole.tasks[task].bytes;
    pieces += std::ssize(transfer.results_of(task));
  }
  std::optional<Workload> own;
  if (share.role != WorkShare::Role::kWhole) own.emplace(whole).keep_only(is_wanted);
  DeclaredFiles files(destination);
  const Latitude latitude{
      .borrows_output = destination.open(files, transfer.plan().outputs)->lends_space(),
      .scratch_room = expected_scratch_room(transfer.plan(), destination)};
  result.schedule = schedule_for(own ? *own : whole, destination.path, budget, latitude);
  result.cost = staging_cost(destination.path, share.role, pieces, result.bytes, files.count);
  result.memory_for_all_threads = memory_for_all_threads(result.schedule, budget);
  return result;
}

}  // namespace tensorferry
