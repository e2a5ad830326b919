#pragma once

#include <functional>

#include "commands/arguments.h"
#include "report/finding.h"

namespace tensorferry {

struct ReportArguments : WeightsArguments {
  Given reference;
  Given report;
};

struct DiffArguments : ReportArguments {
  bool changes = false;
};

struct ValidateArguments : ReportArguments {
  Given checks;  // Separated by commas.
  Given trigger;
  Given devices;
  Given tokens;
  Given max_kl_div;
  Given golden_logits;
  Given max_tokens;
  Given merge;
  Given text;
  Given tokenizer;
  bool decode = false;
};

// Is given the report before it is uploaded, and also what was found before the machine failed. An
// error that follows then does not cost the user the findings.
using ShowReport = std::function<void(const Report&)>;

// These save the report where --report or the trigger says, also when they throw.
Report run_validation(const ValidateArguments& arguments, Notes& notes,
                      const ShowReport& show = {});
Report run_diff(const DiffArguments& arguments, Notes& notes, const ShowReport& show = {});

// What part I/N measured, as text. Verdicts and reports are left to the run that merges.
std::string measure_part(const ValidateArguments& arguments, const std::string& part, Notes& notes);

}  // namespace tensorferry
