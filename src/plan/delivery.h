#pragma once

#include <algorithm>
#include <functional>
#include <memory>

#include "plan/source_state.h"
#include "plan/transfer.h"
#include "storage/staged_output.h"

namespace tensorferry {

// What the user has allowed, and how much of that memory the plan has taken.
struct Budget {
  Resources resources;
  int64_t plan_bytes = 0;

  Resources left() const {
    Resources rest = resources;
    rest.memory = std::max<int64_t>(0, rest.memory - plan_bytes);
    return rest;
  }
};

Schedule schedule_for(const Workload& workload, const Path& destination, const Budget& budget,
                      const Latitude& latitude);
// The `--memory` with which `schedule_for` would have a worker for each thread.
int64_t memory_for_all_threads(const Schedule& schedule, const Budget& budget);
// The disk that the output is expected to take.
int64_t expected_bytes(const Plan& plan, const Destination& destination);

// Carries a transfer, or a part of it, to its destination. Constructing one takes over what
// earlier runs of the same plan on the same source have written.
class DeliveryRun : public Delivery {
 public:
  DeliveryRun(Transfer& transfer, Destination destination, Notes& notes);

  void run(const Budget& budget, Notes& notes);

 private:
  // Empty unless all of the task's are written.
  std::vector<Piece> pieces_of(size_t task) const;
  void require_all_parts() const;
  void say_what_is_kept(Notes& notes) const;
  void count_confirmed(Notes& notes);
  void write(const Budget& budget, Notes& notes);
  void end_writing();

  Transfer& transfer_;
  Destination destination_;
  SourceState source_;
  std::unique_ptr<StagedOutput> staged_;
  std::vector<size_t> own_digests_;  // The sources that this share answers for.
  std::map<size_t, std::vector<Piece>>
      doubted_;  // By task, the pieces that are made again, as they were.
};

}  // namespace tensorferry
