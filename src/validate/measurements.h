#pragma once

#include "validate/checks.h"

namespace tensorferry {

// What the parts of one validation have found. For `values` and `compare` that is the sums over
// each part's share, since their verdicts relate tensors to each other; for the others, the result.
class Measurements {
 public:
  // `subject` stands for the checkpoints and the options. With a portion, checks are only recorded.
  explicit Measurements(std::string subject = "", Portion portion = {})
      : subject_(std::move(subject)), portion_(portion) {}

  // One line for each check, so that the parts' texts can be joined.
  std::string text() const;
  void read(const Path& file);

  // Unless this part has already recorded its share of that check.
  void keep(const CheckResult& result);
  std::optional<CheckResult> result_of(const std::string& check) const;

  // These read the checkpoints only for what no part has.
  CheckResult values(const Subject& subject, const Resources& resources);
  CheckResult compare(const Subject& subject, const Subject& reference, const Resources& resources);

 private:
  struct Record {
    int64_t parts = 1;
    std::map<int64_t, std::string> data;  // CBOR, which unlike JSON has NaN, by part.
  };

  std::string subject_;
  Portion portion_;
  std::map<std::string, Record> records_;
};

}  // namespace tensorferry
