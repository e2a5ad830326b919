#pragma once

#include "model/family.h"

namespace tensorferry {

// The blocks of MaxText's m3 back end, which Weaver shares. Their modules have Hugging Face's
// names, and their heads are flat. m3 shards without logical_axis_rules, so the logical axes here
// are those that the rules give the same weights elsewhere.

// Each takes the block's own module. A `pathway` tells apart a second copy of the block in one
// layer: it marks the roles, and ends the names of the attention's modules.

void add_m3_attention(const Module& module, const GroupedAttention& attention,
                      const std::string& pathway = "");
void add_m3_mlp(const Module& mlp, const Dim& inner, const std::string& pathway = "");
void add_m3_shared_expert(const Module& mlp, const Dim& inner);
// Without the router, which each family names otherwise.
void add_m3_experts(const Module& module, const Experts& experts);
void add_m3_router(const Module& moe, const std::string& tensor, const Experts& experts);

// The names of an m3 model that has no `decoder`.
OuterNames m3_outer_names();

// For a name that MaxText builds only with m3.
void require_m3(const ModelSettings& settings);
// m3 builds at most one.
void require_one_mtp_layer(const Architecture& architecture);

}  // namespace tensorferry
