#pragma once

#include "model/layer_spec.h"
#include "model/role.h"

namespace tensorferry {

// What each framework calls the tensors of the indexer, compressed attention and the
// hyper-connections, within their layer. The name is empty for any other role.

std::string hf_sparse_tensor(const Role& role, const LayerSpec& layer);
// `joins_mixes`: it keeps a hyper-connection in three tensors, as transformers does.
std::string maxtext_sparse_tensor(const Role& role, const LayerSpec& layer, bool joins_mixes);

}  // namespace tensorferry
