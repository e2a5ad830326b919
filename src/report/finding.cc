#include "report/finding.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace tensorferry {

std::optional<double> Finding::size() const {
  const auto fact = facts.find("relative_error");
  const double* error = fact == facts.end() ? nullptr : std::get_if<double>(&fact->second);
  if (error == nullptr) return std::nullopt;
  return std::isnan(*error) || facts.contains("non_finite") ? INFINITY : *error;
}

Finding& CheckResult::error(std::string code, std::string message, std::string fix) {
  return findings.emplace_back(
      Finding{Severity::kError, std::move(code), std::move(message), std::move(fix)});
}

Finding& CheckResult::warning(std::string code, std::string message, std::string fix) {
  return findings.emplace_back(
      Finding{Severity::kWarning, std::move(code), std::move(message), std::move(fix)});
}

bool CheckResult::failed() const {
  return std::any_of(findings.begin(), findings.end(),
                     [](const Finding& finding) { return finding.severity == Severity::kError; });
}

std::string CheckResult::status() const {
  if (failed()) return "FAILURE";
  return skipped ? "SKIPPED" : "SUCCESS";
}

bool Report::failed() const {
  return !error_message.empty() ||
         std::any_of(checks.begin(), checks.end(),
                     [](const CheckResult& check) { return check.failed(); });
}

std::string place_text(int64_t layer, int64_t expert) {
  if (layer < 0) return "";
  return expert < 0 ? fmt::format("layer {}: ", layer)
                    : fmt::format("layer {}, expert {}: ", layer, expert);
}

}  // namespace tensorferry
