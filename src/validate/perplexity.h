#pragma once

#include "validate/sides.h"

namespace tensorferry {

// `validate --text`: the perplexity of the checkpoint, its reference and its base, on the same ids
// in the same windows.
class PerplexityCheck {
 public:
  static constexpr const char* kName = "perplexity";

  // Reads the text and opens the base, so that bad input stops a run before its long checks.
  PerplexityCheck(const Sides& sides, const ValidateOptions& options);
  CheckResult run(const Sides& unmerged, const Resources& resources, Notes& notes) const;

 private:
  std::optional<Subject> base_;
  Tokens tokens_;
};

}  // namespace tensorferry
