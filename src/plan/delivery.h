#pragma once

#include <functional>
#include <memory>

#include "plan/source_state.h"
#include "plan/transfer.h"
#include "storage/staged_output.h"

namespace tensorferry {

Schedule schedule_for(const Transfer& transfer, const Path& destination, Resources resources);
Schedule schedule_for(const Workload& workload, const Path& destination, Resources resources);

// Carries a transfer, or a part of it, to its destination. Constructing one takes over what
// earlier runs of the same plan on the same source have written.
class DeliveryRun : public Delivery {
 public:
  DeliveryRun(Transfer& transfer, Destination destination, Notes& notes);

  void run(const Resources& resources, Notes& notes);

 private:
  void require_all_parts() const;
  void say_what_is_kept(Notes& notes) const;
  void count_confirmed(Notes& notes);
  void write(const Resources& resources, Notes& notes);
  void end_writing();

  Transfer& transfer_;
  Destination destination_;
  SourceState source_;
  std::unique_ptr<StagedOutput> staged_;
  std::vector<size_t> own_digests_;  // The sources that this share answers for.
  std::map<size_t, Piece> doubted_;  // Pieces that are made again, as they were.
};

}  // namespace tensorferry
