#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "report/charts.h"
#include "report/render.h"

namespace tensorferry {
namespace {

struct Mark {
  double size = -1;  // Below 0 where the values were not read.
  const Finding* finding = nullptr;
};

// Rows in the model's order, each with its marks by layer.
class Marks {
 public:
  Mark& at(const std::string& role, int64_t layer) {
    if (!rows.contains(role)) roles.push_back(role);
    layers = std::max(layers, layer + 1);
    return rows[role][layer];
  }

  Strings roles;
  std::map<std::string, std::map<int64_t, Mark>> rows;
  int64_t layers = 0;
};

Marks collect_marks(const Report& report) {
  Marks marks;
  for (const CheckResult& check : report.checks) {
    for (const Cell& cell : check.cells) {
      if (cell.role.empty()) continue;
      Mark& mark = marks.at(cell.role, cell.layer);
      if (check.name == "values") mark.size = cell.value;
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
      }
    }
  }
  return marks;
}

std::string cell_html(const std::string& role, int64_t layer, const Mark& mark, double median) {
  std::string title = place_text(layer) + role;
  if (mark.size >= 0) title += fmt::format(", root mean square {:.3g}", mark.size);
  if (mark.finding != nullptr) {
    const bool is_error = mark.finding->severity == Severity::kError;
    return fmt::format(R"(<td class="{}" title="{}">{}</td>)", is_error ? "error" : "warning",
                       escape_markup(title + "\n" + mark.finding->message),
                       is_error ? "&times;" : "!");
  }
  const double doublings =
      mark.size > 0 && median > 0 ? std::clamp(std::log2(mark.size / median), -2.0, 2.0) : 0;
  return fmt::format(R"html(<td style="background:hsl(208,55%,{:.0f}%)" title="{}"></td>)html",
                     72 - 12 * doublings, escape_markup(title));
}

}  // namespace

std::string heat_map(const Report& report) {
  const Marks marks = collect_marks(report);
  if (marks.roles.empty()) return "";
  std::string html =
      R"(<h2>Weights by layer</h2><p class="legend">Darker is larger, from a quarter to four times the row's median
root mean square. &times; is an error and ! a warning; point at a cell for details.</p>
<div class="scroll"><table class="heat"><tr><th></th>)";
  for (int64_t layer = 0; layer < marks.layers; ++layer) html += fmt::format("<th>{}</th>", layer);
  for (const std::string& role : marks.roles) {
    const std::map<int64_t, Mark>& row = marks.rows.at(role);
    std::vector<double> sizes;
    for (const auto& [layer, mark] : row) sizes.push_back(mark.size);
    std::sort(sizes.begin(), sizes.end());
    html += fmt::format("</tr>\n<tr><th>{}</th>", escape_markup(replace_all(role, "_", " ")));
    if (row.size() == 1 && row.contains(-1)) {
      html += cell_html(role, -1, row.at(-1), sizes[0])
                  .insert(3, fmt::format(R"( colspan="{}")", std::max<int64_t>(marks.layers, 1)));
      continue;
    }
    for (int64_t layer = 0; layer < marks.layers; ++layer) {
      html += row.contains(layer) ? cell_html(role, layer, row.at(layer), sizes[sizes.size() / 2])
                                  : "<td></td>";
    }
  }
  return html + "</tr></table></div>\n";
}

}  // namespace tensorferry
