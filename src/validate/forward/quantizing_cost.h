#pragma once

#include "forward/evaluation.h"
#include "validate/checks.h"
#include "validate/forward/logit_metrics.h"

namespace tensorferry {

// The blocks in which one side is a quantised copy of the other, and what that does to each.
class QuantizingCost {
 public:
  QuantizingCost(const Subject& subject, const Subject& reference, const Resources& resources);

  bool is_empty() const { return blocks_.empty(); }
  // The typical relative error of the stage's weights. It is 0 where they are not quantised.
  double roundoff(const Stage& stage) const;
  void note(const Stage& stage, const Distance& distance);
  // Some kinds of attention magnify rounding without limit. For those, this warns of a large error
  // and returns true.
  bool excuses(const Stage& stage, const Distance& distance, CheckResult& result) const;
  // Adds the table of costs, dearest first.
  void report(const LogitMetrics& metrics, CheckResult& result);

 private:
  struct Quantized {
    double roundoff = 0;
    std::string module;  // The part of their Hugging Face names that its kernels share.
    bool magnifies = false;
  };

  std::map<std::pair<int64_t, Block>, Quantized> blocks_;
  std::vector<Facts> rows_;
};

}  // namespace tensorferry
