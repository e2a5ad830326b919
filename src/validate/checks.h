#pragma once

#include "base/resources.h"
#include "compare/tally.h"
#include "validate/forward/forward_options.h"
#include "validate/subject.h"
#include "validate/values/survey.h"

// Each check returns its findings. Only bad input and a failing machine throw.
namespace tensorferry {

// `stated_dtype` is the user's weight_dtype, if they gave one.
CheckResult check_shapes(const Subject& subject, const Subject* reference,
                         std::optional<DType> stated_dtype);

CheckResult check_trace(const Subject& subject, std::optional<int64_t> devices);

CheckResult check_values(const Subject& subject, const Survey& found);

CheckResult check_config(const Subject& subject, const Subject& reference);

// By the number of the pair. Those that are exactly equal are left out.
using Tallies = std::map<size_t, Tally>;

// Given the tallies of all portions, it reads only what it needs to explain a difference.
CheckResult check_compare(const Subject& subject, const Subject& reference,
                          const Resources& resources, const Tallies* known = nullptr);
// Nothing if the data is damaged.
std::optional<Tallies> tally_portion(const Subject& subject, const Subject& reference,
                                     const Resources& resources, Portion portion);

// Against the reference, the golden logits, or both. With neither, it can only decode.
CheckResult check_forward(const Subject& subject, const Subject* reference,
                          const ForwardOptions& options, const Resources& resources);

}  // namespace tensorferry
