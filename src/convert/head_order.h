#pragma once

#include "identify/identify.h"
#include "mesh/mesh.h"

namespace tensorferry {

// MaxText splits the heads of qkv_proj within each shard, so their order depends on the tensor
// parallelism. Refuses a target or a mesh that would read them in another order, and returns what
// the output must record of it.
Overrides keep_head_order(const Identity& source, const Model& target,
                          const std::optional<Mesh>& mesh, Notes& notes);

}  // namespace tensorferry
