#include <span>

#include "base/error.h"
#include "base/units.h"
#include "model_files/tokens.h"
#include "report/changes.h"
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

std::string quantization_text(const CheckResult& check) {
  constexpr size_t kMaxModules = 8;
  const auto table = check.tables.find("quantization");
  if (table == check.tables.end()) return "";
  std::vector<Strings> lines = {{"error", "module"}};
  for (const Facts& row :
       std::span(table->second).first(std::min(kMaxModules, table->second.size()))) {
    lines.push_back({fmt::format("{:.1f}%", 100 * std::get<double>(row.at("relative_error"))),
                     std::get<std::string>(row.at("module"))});
  }
  return "\nQuantising changes the output of these most. --unquantized-modules leaves any out.\n" +
         format_table(lines, "  ");
}

std::string not_shown_text(std::span<const FindingGroup> groups) {
  Strings codes;  // In the order of the groups, which has errors first.
  std::map<std::string, size_t> counts;
  size_t total = 0;
  for (const FindingGroup& group : groups) {
    const std::string& code = group.findings[0]->code;
    if (!counts.contains(code)) codes.push_back(code);
    counts[code] += group.findings.size();
    total += group.findings.size();
  }
  Strings kinds;
  for (const std::string& code : codes) kinds.push_back(fmt::format("{} {}", counts[code], code));
  return fmt::format("{} {} not shown ({}). --json and --report list every finding.\n",
                     count_of(total, "more finding"), total == 1 ? "is" : "are", join(kinds, ", "));
}

}  // namespace

std::string render_text(const Report& report) {
  std::vector<Strings> rows;
  std::string decodes;
  for (const CheckResult& check : report.checks) {
    rows.push_back({check.name, check.status(), check.summary});
    decodes += decodes_text(check) + quantization_text(check);
  }
  std::string text = format_table(rows) + decodes;
  if (const CheckResult* changes = changes_in(report)) text += changes_text(*changes);
  text += "\n";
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
  if (groups.size() > kMaxGroups) text += not_shown_text(std::span(groups).subspan(kMaxGroups));
  return text + one_line(verdict_of(report)) + "\n";
}

}  // namespace tensorferry
