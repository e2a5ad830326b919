#pragma once

#include "mesh/mesh.h"
#include "model/model.h"
#include "plan/plan.h"

// A device reads every chunk that its shard touches, so chunks should end where shards do. Tiles
// stay runs of the source, which keeps a conversion at one pass, and each is cut into chunks.
//
// Both functions choose the plan's tiles, and return a chunk shape for each output. The outputs
// must still have the names of `model`'s weights.
namespace tensorferry {

// Cuts the axes that FSDP splits, and then those of tensor parallelism, while chunks stay large.
std::vector<Shape> cut_for_usual_meshes(Plan& plan, const Model& model);

// Warns if devices will still read much more than they keep.
std::vector<Shape> cut_for_mesh(Plan& plan, const Model& model, const Mesh& mesh, Notes& notes);

}  // namespace tensorferry
