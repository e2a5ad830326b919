#include "report/changes.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "report/layer_grid.h"

namespace tensorferry {
namespace {

constexpr size_t kChangesOnScreen = 20;
// The map's scale spans at most this ratio, so that one tiny change does not flatten the rest.
constexpr double kWidestScale = 1000;
// And at least this one, so that changes that are all alike look alike.
constexpr double kNarrowestScale = 4;

double change_of(const Facts& row) { return std::get<double>(row.at("relative_change")); }

// Its change, layer, kind and tensor.
Strings columns_of_change(const Facts& row) {
  const int64_t layer = std::get<int64_t>(row.at("layer"));
  const auto from_zero = row.find("rms_from_zero");
  return {
      from_zero == row.end() ? format_change(change_of(row))
                             : fmt::format("0 to RMS {:.2g}", std::get<double>(from_zero->second)),
      layer < 0 ? "" : std::to_string(layer), label_of_kind(std::get<std::string>(row.at("kind"))),
      std::get<std::string>(row.at("tensor"))};
}

// Under a heading.
std::vector<Strings> table_of_changes(const CheckResult& changes) {
  std::vector<Strings> table = {{"change", "layer", "weight", "tensor"}};
  for (const Facts& row : changes.tables.at(kChanges)) {
    if (change_of(row) != 0) table.push_back(columns_of_change(row));
  }
  return table;
}

const Strings& frozen_in(const CheckResult& changes) {
  return std::get<Strings>(changes.facts.at("frozen"));
}

// From the least change to the largest, by their logarithm.
class ColourScale {
 public:
  explicit ColourScale(const std::vector<Cell>& cells) {
    for (const Cell& cell : cells) {
      if (!(cell.value > 0)) continue;
      least_ = std::min(least_, cell.value);
      largest_ = std::max(largest_, cell.value);
    }
    least_ = std::min(std::max(least_, largest_ / kWidestScale), largest_ / kNarrowestScale);
  }

  double share_of(double change) const {
    return std::clamp(std::log(change / least_) / std::log(largest_ / least_), 0.0, 1.0);
  }
  static std::string colour_at(double share) {
    return fmt::format("hsl({:.0f},65%,{:.0f}%)", 190 + 40 * share, 86 - 62 * share);
  }
  std::string legend() const {
    if (largest_ == 0) return "";
    return fmt::format(
        R"html({} or less <span class="key scale" style="background:linear-gradient(to right,{},{},{})"></span> {} &nbsp; )html",
        format_change(least_), colour_at(0), colour_at(0.5), colour_at(1), format_change(largest_));
  }

 private:
  double least_ = INFINITY;
  double largest_ = 0;
};

std::string change_map(const CheckResult& changes) {
  const ColourScale scale(changes.cells);
  std::map<std::pair<std::string, int64_t>, std::string> remarks;
  for (const Finding& finding : changes.findings)
    remarks.try_emplace({finding.role, finding.layer}, "\n" + finding.message);
  std::map<std::string, std::string> keys;  // Only those that the map uses.
  const std::string grid = layer_grid(changes.cells, [&](const Cell& cell) -> GridCell {
    const auto remark = remarks.find({cell.role, cell.layer});
    const bool is_marked = remark != remarks.end();
    const std::string title = fmt::format(
        "{}{}, {}{}", place_text(cell.layer), label_of_kind(cell.role),
        cell.value == 0 ? "frozen" : format_change(cell.value), is_marked ? remark->second : "");
    if (cell.value > 0 && !is_marked)
      return {"", ColourScale::colour_at(scale.share_of(cell.value)), title};
    if (cell.value > 0) {
      keys["odd"] = "stands out from its kind";
      return {"", ColourScale::colour_at(scale.share_of(cell.value)), title,
              R"(<span class="odd"></span>)"};
    }
    const char* kind = cell.value == 0 ? "frozen" : "error";
    keys[kind] = cell.value == 0 ? "frozen" : format_change(NAN);
    return {kind, "", title};
  });
  std::string legend = scale.legend();
  for (const auto& [kind, meaning] : keys)
    legend += fmt::format(R"(<span class="key {}"></span> {} &nbsp; )", kind, meaning);
  return fmt::format(
      "<h2>Relative change by layer</h2><p class=\"legend\">The norm of each weight's change, over "
      "the norm of the reference's weight. Point at a cell for its figure.</p>\n"
      "<p class=\"legend\">{}</p>\n{}",
      legend, grid);
}

std::string change_rows_html(const std::vector<Strings>& table, size_t first, size_t end) {
  std::string html = R"(<table class="changes">)";
  const auto add = [&](const Strings& row, const char* tag) {
    html += "<tr>";
    for (const std::string& text : row)
      html += fmt::format("<{0}>{1}</{0}>", tag, escape_markup(text));
    html += "</tr>\n";
  };
  add(table[0], "th");
  for (size_t i = first; i < end; ++i) add(table[i], "td");
  return html + "</table>";
}

}  // namespace

const CheckResult* changes_in(const Report& report) {
  const auto found = std::ranges::find_if(
      report.checks, [](const CheckResult& check) { return check.tables.contains(kChanges); });
  return found == report.checks.end() ? nullptr : &*found;
}

std::string format_change(double relative_change) {
  if (std::isnan(relative_change)) return "no number";
  const double percent = 100 * relative_change;
  return percent < 999 ? fmt::format("{:.3g}%", percent) : fmt::format("{:.0f}%", percent);
}

std::string label_of_kind(const std::string& kind) {
  return contains(kind, ".") ? kind : replace_all(kind, "_", " ");
}

std::string changes_text(const CheckResult& changes) {
  std::vector<Strings> table = table_of_changes(changes);
  const size_t changed = table.size() - 1;
  if (changed == 0) return "";
  table.resize(1 + std::min(changed, kChangesOnScreen));
  std::string text = "\n" + format_table(table, "  ");
  if (changed > kChangesOnScreen) {
    text += fmt::format("  and {} more, down to {}. --json and --report list every weight.\n",
                        changed - kChangesOnScreen,
                        format_change(change_of(changes.tables.at(kChanges)[changed - 1])));
  }
  text += frozen_in(changes).empty() ? "\nNothing stayed frozen.\n" : "\n";
  for (const std::string& line : frozen_in(changes)) text += "Frozen " + one_line(line) + "\n";
  return text;
}

std::string changes_html(const CheckResult& changes) {
  std::string html = change_map(changes);
  html += "<h2>What stayed frozen</h2>\n";
  if (frozen_in(changes).empty()) html += "<p>Nothing.</p>\n";
  for (const std::string& line : frozen_in(changes))
    html += fmt::format("<p>Frozen {}</p>\n", escape_markup(line));
  const std::vector<Strings> table = table_of_changes(changes);
  if (table.size() == 1) return html;
  const size_t shown = std::min(table.size(), 1 + kChangesOnScreen);
  html += "<h2>Largest changes</h2>\n" + change_rows_html(table, 1, shown);
  if (shown == table.size()) return html;
  return html + fmt::format("<details><summary>and {} more</summary>{}</details>\n",
                            table.size() - shown, change_rows_html(table, shown, table.size()));
}

}  // namespace tensorferry
