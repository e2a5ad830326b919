#include "base/error.h"
#include "base/units.h"
#include "model_files/tokens.h"
#include "report/render.h"

namespace tensorferry {
namespace {

constexpr size_t kMaxGroups = 4;
constexpr size_t kMaxDecodes = 2;

std::string decodes_text(const CheckResult& check) {
  const auto table = check.tables.find("decodes");
  std::string text;
  for (size_t i = 0; table != check.tables.end() && i < std::min(kMaxDecodes, table->second.size());
       ++i) {
    const Facts& row = table->second[i];
    std::vector<Strings> lines;
    for (const char* key : {"prompt", "continuation", "reference_continuation"}) {
      if (row.contains(key))
        lines.push_back({replace_all(key, "_", " "), format_tokens(std::get<Shape>(row.at(key)))});
    }
    for (const char* key : {"prompt_text", "continuation_text"}) {
      if (row.contains(key))
        lines.push_back({replace_all(key, "_", " "), std::get<std::string>(row.at(key))});
    }
    text += format_table(lines, "  ");
  }
  return text;
}

}  // namespace

std::string render_text(const Report& report) {
  std::vector<Strings> rows;
  std::string decodes;
  for (const CheckResult& check : report.checks) {
    rows.push_back({check.name, check.status(), check.summary});
    decodes += decodes_text(check);
  }
  std::string text = format_table(rows) + decodes + "\n";
  const std::vector<FindingGroup> groups = group_findings(report);
  for (size_t i = 0; i < std::min(groups.size(), kMaxGroups); ++i) {
    const Finding& first = *groups[i].findings[0];
    text += fmt::format("{} [{} {}] {}\n", first.severity == Severity::kError ? "error" : "warning",
                        groups[i].check, first.code, one_line(first.message));
    Strings details;
    if (!first.tensor.empty() && !contains(first.message, first.tensor))
      details.push_back("in " + one_line(first.tensor));
    if (groups[i].findings.size() > 1) details.push_back(groups[i].others());
    if (!details.empty()) text += fmt::format("  {}\n", join(details, ", "));
    text += fmt::format("  fix: {}\n", one_line(first.fix));
  }
  if (groups.size() > kMaxGroups) {
    Strings codes;
    for (size_t i = kMaxGroups; i < groups.size(); ++i) {
      const std::string& code = groups[i].findings[0]->code;
      if (!is_one_of(code, codes)) codes.push_back(code);
    }
    text += fmt::format("Also {}. --json and --report list every finding.\n", list_some(codes));
  }
  return text + one_line(verdict_of(report)) + "\n";
}

}  // namespace tensorferry
