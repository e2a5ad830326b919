#pragma once

#include "report/finding.h"

// Showing what `diff --changes` measured.
namespace tensorferry {

// The name of that check, and of its table.
inline constexpr const char* kChanges = "changes";

// Null in any other report.
const CheckResult* changes_in(const Report& report);

// "1.25%", or "no number".
std::string format_change(double relative_change);
// A role in words. A tensor's path stays as it is.
std::string label_of_kind(const std::string& kind);

// The largest changes, and what stayed frozen.
std::string changes_text(const CheckResult& changes);
// The map of layers by weights, what stayed frozen, and every change.
std::string changes_html(const CheckResult& changes);

}  // namespace tensorferry
