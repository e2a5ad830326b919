#pragma once

#include "cli/command.h"
#include "convert/options.h"

// Shared by `convert` and MaxText's own command lines.
namespace tensorferry {

// --part and --commit.
WorkShare share_from(const Arguments& arguments);
// `own`, then the options of every conversion.
std::vector<Option> with_conversion_options(std::vector<Option> own);
// Reads those options into `options`, then converts, or prints the plan.
int run_conversion(ConvertOptions options, const Arguments& arguments, Notes& notes);

}  // namespace tensorferry
