#pragma once

#include "convert/output.h"
#include "plan/transfer.h"

namespace tensorferry {

// Constructing one plans it and checks everything that can be checked without writing.
class Conversion {
 public:
  Conversion(ConvertOptions options, Notes& notes);

  const Output& output() const { return output_; }
  const Plan& plan() const { return transfer_.plan(); }
  const Schedule& schedule() const { return schedule_; }
  std::optional<DType> dtype() const { return options_.dtype; }
  int64_t disk_needed() const { return plan().output_bytes() + schedule_.peak_scratch(); }
  // Refuses a disk that is too full.
  void check_room() const;

  void run(Notes& notes);

 private:
  void refuse_unrelated_folder() const;
  bool replaces() const;

  int64_t resident_at_start_;
  ConvertOptions options_;
  Output output_;
  Transfer transfer_;
  Schedule schedule_;
};

}  // namespace tensorferry
