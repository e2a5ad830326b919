#pragma once

#include "plan/plan.h"

// Smaller plans, cut from a larger one. Tiles are not yet chosen.
namespace tensorferry {

// The moves that fill `region` of their output, for an output that is only that region. If none
// reaches it, one empty move is left to say where the output is from.
std::vector<Move> moves_within(const std::vector<Move>& moves, const Box& region);

// These outputs in this order, each with the others that are computed with it.
std::vector<size_t> with_all_results(const Plan& plan, const std::vector<size_t>& outputs);

// The plan of these outputs alone. The results of a computation must come together.
Plan select_outputs(const Plan& plan, const std::vector<size_t>& outputs);

// Leaves out the sources that no move reads, so that they are not even looked for.
Plan without_unused_sources(Plan plan);

// A plan for one region of an output, which a computation may have widened to its whole cells.
struct Excerpt {
  Plan plan;
  size_t output = 0;
  Box region;
};
Excerpt excerpt_of(const Plan& plan, size_t output, const Box& region);

// The outputs in groups that read the same sources. A group decodes its chunks once if it is read
// together.
std::vector<std::vector<size_t>> outputs_by_source(const Plan& plan);

}  // namespace tensorferry
