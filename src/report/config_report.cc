#include "report/config_report.h"

#include <algorithm>

#include "base/error.h"
#include "base/units.h"
#include "report/render.h"

namespace tensorferry {
namespace {

std::string cell(const Facts& row, const std::string& key) {
  if (!row.contains(key)) return "?";
  if (const auto* bytes = std::get_if<int64_t>(&row.at(key))) return format_bytes(*bytes);
  return std::get<std::string>(row.at(key));
}

std::string tables_of(const CheckResult& check) {
  std::vector<Strings> rows;
  if (check.tables.contains("tags")) {
    rows.push_back({"tag", "kept", "costs per device (estimate)"});
    for (const Facts& row : check.tables.at("tags")) {
      const std::string place = cell(row, "place");
      rows.push_back(
          {cell(row, "tag"), place == "remat" ? "-" : place, cell(row, "bytes_per_device")});
    }
    // Without a mesh, no cost is known.
    if (std::all_of(rows.begin() + 1, rows.end(),
                    [](const Strings& row) { return row[2] == "?"; })) {
      for (Strings& row : rows) row.pop_back();
    }
  } else if (check.tables.contains("estimates")) {
    rows.push_back({"memory per device (estimate)", "device", "host"});
    for (const Facts& row : check.tables.at("estimates")) {
      rows.push_back({replace_all(cell(row, "part"), "_", " "), cell(row, "device_bytes"),
                      cell(row, "host_bytes")});
    }
  }
  return rows.empty() ? "" : format_table(rows, "  ") + "\n";
}

}  // namespace

std::string render_config_text(const Report& report) {
  std::vector<Strings> rows;
  std::string tables;
  for (const CheckResult& check : report.checks) {
    rows.push_back({check.name, check.status(), check.summary});
    tables += tables_of(check);
  }
  std::string text = format_table(rows) + "\n" + tables;
  size_t errors = 0;
  size_t warnings = 0;
  for (const FindingGroup& group : group_findings(report)) {
    for (const Finding* finding : group.findings) {
      const bool is_error = finding->severity == Severity::kError;
      ++(is_error ? errors : warnings);
      text += fmt::format("{} [{} {}] {}\n  fix: {}\n", is_error ? "error" : "warning", group.check,
                          finding->code, finding->message, finding->fix);
    }
  }
  return text + fmt::format("{}: {}, {}\n", report.status(), count_of(errors, "error"),
                            count_of(warnings, "warning"));
}

}  // namespace tensorferry
