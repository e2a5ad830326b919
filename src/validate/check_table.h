#pragma once

#include "validate/measurements.h"
#include "validate/sides.h"

namespace tensorferry {

// This folder holds the six checks of `validate`. `sides` opens and identifies the checkpoint and
// its reference, the table here says what each check needs, and each subfolder has the checks' own
// code.

inline constexpr const char* kValuesCheck = "values";
inline constexpr const char* kCompareCheck = "compare";
inline constexpr const char* kForwardCheck = "forward";

struct Check {
  // Which checkpoints of LoRA factors alone it can take.
  enum class Factors : uint8_t { kAny, kOnlyReference, kBothOrNeither, kNone };

  std::string name;
  CheckResult (*run)(const Sides&, const ValidateOptions&, Measurements&) = nullptr;
  bool (*needs_reference)(const ValidateOptions&) = nullptr;
  bool needs_checkpoint = true;  // The trace can run on a blueprint.
  bool needs_model = true;       // Otherwise any tensors will do.
  Factors factors = Factors::kAny;
  bool merges_lora = false;
  bool rests_on_settings = true;       // Its verdict does, where those are assumed.
  bool is_shared_among_parts = false;  // Otherwise one part runs all of it.
};

// In the order of a report.
const std::vector<Check>& checks();
const Check& check_named(const std::string& name);

bool lacks_lora_base(const Check& check, const Sides& sides);

// Skips the check, saying why, unless it has all that it needs.
CheckResult run_check(const Check& check, const Sides& sides, const ValidateOptions& options,
                      Measurements& measured);

}  // namespace tensorferry
