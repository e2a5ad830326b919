#include "base/error.h"
#include "report/render.h"

namespace tensorferry {

std::string render_junit(const Report& report) {
  std::string cases;
  size_t failures = 0;
  size_t skipped = 0;
  for (const CheckResult& check : report.checks) {
    Strings errors;
    Strings output = {check.summary};
    for (const Finding& finding : check.findings) {
      const std::string tensor = finding.tensor.empty() ? "" : fmt::format(" ({})", finding.tensor);
      (finding.severity == Severity::kError ? errors : output)
          .push_back(fmt::format("[{}] {}{}\n  fix: {}", finding.code, finding.message, tensor,
                                 finding.fix));
    }
    cases +=
        fmt::format("    <testcase classname=\"tensorferry.{}\" name=\"{}\" time=\"{:.3f}\">\n",
                    report.title, check.name, check.seconds);
    if (!errors.empty()) {
      ++failures;
      cases +=
          fmt::format("      <failure message=\"{}\">{}</failure>\n",
                      escape_markup(split(errors[0], '\n')[0]), escape_markup(join(errors, "\n")));
    } else if (check.skipped) {
      ++skipped;
      cases += fmt::format("      <skipped message=\"{}\"/>\n", escape_markup(check.summary));
    }
    cases += fmt::format("      <system-out>{}</system-out>\n    </testcase>\n",
                         escape_markup(join(output, "\n")));
  }
  const size_t errors = report.error_message.empty() ? 0 : 1;
  if (errors > 0) {
    cases += fmt::format(
        "    <testcase classname=\"tensorferry.{}\" name=\"run\">\n      <error message=\"{}\"/>\n "
        "   </testcase>\n",
        report.title, escape_markup(report.error_message));
  }
  return fmt::format(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n"
      "  <testsuite name=\"{}\" tests=\"{}\" failures=\"{}\" errors=\"{}\" skipped=\"{}\">\n{}  "
      "</testsuite>\n</testsuites>\n",
      escape_markup(fmt::format("tensorferry {} {}", report.title, report.path)),
      report.checks.size() + errors, failures, errors, skipped, cases);
}

}  // namespace tensorferry
