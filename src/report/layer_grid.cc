#include "report/layer_grid.h"

#include <algorithm>

#include "base/error.h"
#include "report/changes.h"

namespace tensorferry {
namespace {

constexpr int64_t kMostNumberedLayers = 36;

std::string grid_cell_html(const GridCell& cell, int64_t columns) {
  return fmt::format(R"(<td {}{} title="{}">{}</td>)",
                     cell.kind.empty() ? fmt::format(R"(style="background:{}")", cell.colour)
                                       : fmt::format(R"(class="{}")", cell.kind),
                     columns > 1 ? fmt::format(R"( colspan="{}")", columns) : "",
                     escape_markup(cell.title), cell.mark);
}

std::string grid_header(int64_t layers) {
  const int64_t step = layers <= kMostNumberedLayers ? 1 : 5 * ceil_div(layers, 100);
  // A fixed layout takes the widths from the columns, and not from the numbers.
  std::string html = fmt::format(
      R"(<table class="heat{}" style="--layers:{}"><col class="names"><col span="{}"><tr><th>{}</th>)",
      step > 1 ? " deep" : "", layers, std::max<int64_t>(layers, 1), layers > 0 ? "layer" : "");
  for (int64_t layer = 0; layer < layers; layer += step)
    html += fmt::format(R"(<th colspan="{}">{}</th>)", std::min(step, layers - layer), layer);
  return html + "</tr>\n";
}

}  // namespace

std::string layer_grid(const std::vector<Cell>& places,
                       const std::function<GridCell(const Cell&)>& draw) {
  // A role's weight outside the layers has a row of its own.
  using Row = std::pair<std::string, bool>;
  std::vector<Row> order;
  std::map<Row, std::map<int64_t, const Cell*>> rows;
  int64_t layers = 0;
  for (const Cell& place : places) {
    const Row row{place.role, place.layer < 0};
    if (!rows.contains(row)) order.push_back(row);
    rows[row][place.layer] = &place;
    layers = std::max(layers, place.layer + 1);
  }
  std::string html = R"(<div class="scroll">)" + grid_header(layers);
  for (const Row& key : order) {
    const std::map<int64_t, const Cell*>& row = rows.at(key);
    const auto& [role, is_outside] = key;
    html += fmt::format("<tr><th>{}</th>", escape_markup(label_of_kind(role)));
    if (is_outside) html += grid_cell_html(draw(*row.at(-1)), layers);
    for (int64_t layer = 0; !is_outside && layer < layers; ++layer)
      html += row.contains(layer) ? grid_cell_html(draw(*row.at(layer)), 1) : "<td></td>";
    html += "</tr>\n";
  }
  return html + "</table></div>\n";
}

}  // namespace tensorferry
