#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "report/charts.h"

namespace tensorferry {
namespace {

constexpr double kLeft = 56;
constexpr double kWidth = 820;
constexpr double kTop = 10;
constexpr double kHeight = 220;
// Powers of ten. Exact agreement is drawn on the lowest.
constexpr int kLowest = -8;
constexpr int kHighest = 1;

struct Series {
  const char* name;
  const char* colour;
  bool is_of_block = false;
  std::map<int64_t, double> errors;  // The largest in each layer.

  void note(int64_t layer, double error) {
    if (layer >= 0) errors[layer] = std::max(errors[layer], error);
  }
};

std::vector<Series> collect_series(const Report& report) {
  std::vector<Series> all = {{"end to end", "#8a94a0"},
                             {"weights", "#9a5bc4"},
                             {"norms", "#2f9e6e", true},
                             {"attention", "#1f77c4", true},
                             {"MLP", "#e07b1a", true}};
  for (const CheckResult& check : report.checks) {
    for (const Cell& cell : check.cells) {
      if (check.name == "compare") all[1].note(cell.layer, cell.value);
    }
    for (const auto& [name, rows] : check.tables) {
      for (const Facts& row : rows) {
        if (!row.contains("layer")) continue;
        size_t series = 0;
        if (row.contains("block")) {
          const auto& block = std::get<std::string>(row.at("block"));
          series = block == "norm" ? 2 : block == "attention" ? 3 : 4;
        }
        all[series].note(std::get<int64_t>(row.at("layer")),
                         std::get<double>(row.at("relative_error")));
      }
    }
  }
  std::erase_if(all, [](const Series& series) { return series.errors.empty(); });
  return all;
}

double y_of(double power) { return kTop + kHeight * (kHighest - power) / (kHighest - kLowest); }

}  // namespace

std::string error_plot(const Report& report) {
  const std::vector<Series> all = collect_series(report);
  if (all.empty()) return "";
  int64_t layers = 0;
  bool has_blocks = false;
  for (const Series& series : all) {
    layers = std::max(layers, series.errors.rbegin()->first + 1);
    has_blocks |= series.is_of_block;
  }
  const auto x_of = [&](int64_t layer) {
    return kLeft + kWidth * (static_cast<double>(layer) + 0.5) / static_cast<double>(layers);
  };
  std::string legend;
  std::string svg;
  for (int power = kLowest; power <= kHighest; power += 2) {
    svg += fmt::format(
        R"(<path d="M{0} {1:.1f}h{2}" class="grid"/><text x="{3}" y="{4:.1f}" text-anchor="end">{5}</text>)",
        kLeft, y_of(power), kWidth, kLeft - 6, y_of(power) + 4,
        power == 0 ? "1" : fmt::format("1e{}", power));
  }
  for (int64_t layer = 0; layer < layers; layer += ceil_div(layers, 32)) {
    svg += fmt::format(R"(<text x="{:.1f}" y="{}" text-anchor="middle">{}</text>)", x_of(layer),
                       kTop + kHeight + 18, layer);
  }
  svg += fmt::format(R"(<text x="{}" y="{}" text-anchor="end">layer</text>)", kLeft - 6,
                     kTop + kHeight + 18);
  for (const Series& series : all) {
    legend += fmt::format(R"(<span style="color:{}">&#9679;</span> {} &nbsp; )", series.colour,
                          series.name);
    std::string points;
    for (const auto& [layer, error] : series.errors) {
      const double y =
          y_of(std::clamp<double>(std::log10(std::max(error, 1e-30)), kLowest, kHighest));
      points += fmt::format("{:.1f},{:.1f} ", x_of(layer), y);
      svg += fmt::format(
          R"(<circle cx="{:.1f}" cy="{:.1f}" r="3" fill="{}"><title>layer {}, {}: {:.3g}</title></circle>)",
          x_of(layer), y, series.colour, layer, series.name, error);
    }
    svg +=
        fmt::format("<polyline points=\"{}\" fill=\"none\" stroke=\"{}\" stroke-width=\"1.5\"/>\n",
                    points, series.colour);
  }
  return fmt::format(
      "<h2>Relative error by layer</h2><p class=\"legend\">{}</p><p class=\"legend\">Each point is "
      "the "
      "largest in its layer, and exact agreement lies on the lowest line.{}</p>\n"
      "<svg viewBox=\"0 0 {} {}\" role=\"img\" aria-label=\"Relative error by layer\">{}</svg>\n",
      legend, has_blocks ? " Each block is given the reference's input." : "", kLeft + kWidth + 4,
      kTop + kHeight + 26, svg);
}

}  // namespace tensorferry
