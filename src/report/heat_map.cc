#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "report/charts.h"
#include "report/layer_grid.h"

namespace tensorferry {
namespace {

struct Mark {
  double size = -1;  // Below 0 where the values were not read.
  const Finding* finding = nullptr;
};

struct Marks {
  std::vector<Cell> places;
  std::map<std::string, std::map<int64_t, Mark>> rows;  // By role and layer.
  bool has_sizes = false;
  bool has_findings = false;
};

Marks collect_marks(const Report& report) {
  Marks marks;
  for (const CheckResult& check : report.checks) {
    for (const Cell& cell : check.cells) {
      if (cell.role.empty()) continue;
      marks.places.push_back(cell);
      Mark& mark = marks.rows[cell.role][cell.layer];
      if (check.name != "values") continue;
      mark.size = cell.value;
      marks.has_sizes = true;
    }
  }
  for (const CheckResult& check : report.checks) {
    for (const Finding& finding : check.findings) {
      if (!marks.rows.contains(finding.role)) continue;
      for (auto& [layer, mark] : marks.rows[finding.role]) {
        // A finding about a whole stack has no layer.
        const bool is_here = finding.layer == layer || finding.layer < 0;
        if (is_here && (mark.finding == nullptr || mark.finding->severity == Severity::kWarning))
          mark.finding = &finding;
        marks.has_findings |= is_here;
      }
    }
  }
  return marks;
}

double median_size(const std::map<int64_t, Mark>& row) {
  std::vector<double> sizes;
  for (const auto& [layer, mark] : row) sizes.push_back(mark.size);
  std::sort(sizes.begin(), sizes.end());
  return sizes[sizes.size() / 2];
}

GridCell draw_mark(const Cell& place, const Mark& mark, double median) {
  std::string title = place_text(place.layer) + place.role;
  if (mark.size >= 0) title += fmt::format(", root mean square {:.3g}", mark.size);
  if (mark.finding != nullptr) {
    const bool is_error = mark.finding->severity == Severity::kError;
    return {is_error ? "error" : "warning", "", title + "\n" + mark.finding->message,
            is_error ? "&times;" : "!"};
  }
  const double doublings =
      mark.size > 0 && median > 0 ? std::clamp(std::log2(mark.size / median), -2.0, 2.0) : 0;
  return {"", fmt::format("hsl(208,55%,{:.0f}%)", 72 - 12 * doublings), title};
}

}  // namespace

std::string heat_map(const Report& report) {
  const Marks marks = collect_marks(report);
  if (marks.places.empty()) return "";
  const std::string grid = layer_grid(marks.places, [&](const Cell& place) {
    const std::map<int64_t, Mark>& row = marks.rows.at(place.role);
    return draw_mark(place, row.at(place.layer), median_size(row));
  });
  return fmt::format(
      "<h2>Weights by layer</h2><p class=\"legend\">{}{} Point at a cell for details.</p>\n{}",
      marks.has_sizes
          ? "Darker is larger, from a quarter to four times the row's median root mean square."
          : "Nothing was found in a blue cell.",
      marks.has_findings ? " &times; is an error and ! a warning." : "", grid);
}

}  // namespace tensorferry
