#pragma once

#include <functional>

#include "report/finding.h"

namespace tensorferry {

// How one weight of one layer is drawn.
struct GridCell {
  std::string kind;    // Its CSS class, or else
  std::string colour;  // its background.
  std::string title;
  std::string mark;  // As HTML.
};

// A table with a row for each role, in the order of `places`, and a column for each layer. It fits
// the page however deep the model is.
std::string layer_grid(const std::vector<Cell>& places,
                       const std::function<GridCell(const Cell&)>& draw);

}  // namespace tensorferry
