#pragma once

#include "convert/options.h"
#include "identify/identify.h"
#include "mesh/mesh.h"

// The mesh that will load a MaxText output, and how it splits each tensor.
namespace tensorferry {

// The mesh of --devices, if that was given. Refuses one on which MaxText could not hold `target`.
std::optional<Mesh> named_mesh(const Model& target, const ConvertOptions& options, Notes& notes);

// Such as "64 devices: fsdp=16 tensor=4".
std::string describe_mesh(const Mesh& mesh);

// The arguments that shape the mesh and not the model.
Overrides mesh_arguments(const ModelRequest& request);

// For each tensor that MaxText has, the number of shards on each of its axes.
std::map<std::string, Shape> shards_on(const Mesh& mesh, const std::vector<Weight>& weights);

}  // namespace tensorferry
