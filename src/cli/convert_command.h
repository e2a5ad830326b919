#pragma once

#include "cli/command.h"
#include "commands/convert.h"

// Shared by `convert` and MaxText's own command lines.
namespace tensorferry {

// `own`, then the options of every conversion.
std::vector<Option> with_conversion_options(std::vector<Option> own);
ConvertArguments convert_arguments(const Arguments& arguments);
// Converts and prints what was written, or in a dry run prints the plan.
int convert_and_print(const ConvertOptions& options, const ConvertArguments& given, bool as_json,
                      Notes& notes);

}  // namespace tensorferry
