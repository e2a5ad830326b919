#include "model/blocks/mlp.h"

namespace tensorferry {
namespace {

struct MlpRoles {
  Role::Kind gate;
  Role::Kind up;
  Role::Kind down;
};

void add_mlp_as(const MlpRoles& roles, const Module& mlp, const Dim& inner) {
  const MaxTextForm& form = mlp.model().form;
  const Dim embed = mlp.embed();
  if (!form.gated_mlp) {
    mlp.dense({roles.up, "wi", "up_proj"}, {embed}, {inner});
  } else if (form.fused_mlp) {
    mlp.dense({roles.gate, "wi", "gate_proj"}, {embed}, {Dim::slot(kActivationsAxis, 0, 2), inner});
    mlp.dense({roles.up, "wi", "up_proj"}, {embed}, {Dim::slot(kActivationsAxis, 1, 2), inner});
  } else {
    mlp.dense({roles.gate, "wi_0", "gate_proj"}, {embed}, {inner});
    mlp.dense({roles.up, "wi_1", "up_proj"}, {embed}, {inner});
  }
  mlp.dense({roles.down, "wo", "down_proj"}, {inner}, {embed});
}

}  // namespace

void add_mlp(const Module& mlp, const Dim& inner) {
  add_mlp_as({Role::kGate, Role::kUp, Role::kDown}, mlp, inner);
}

void add_shared_experts(const Module& mlp, const Experts& experts) {
  add_mlp_as({Role::kSharedGate, Role::kSharedUp, Role::kSharedDown}, mlp,
             {"mlp", experts.shared * experts.mlp});
}

void add_plain_mlp(const Module& layer, const LayerSpec& spec) {
  add_mlp(layer.under("mlp", "mlp"), {"mlp", spec.mlp, "base_mlp_dim"});
}

}  // namespace tensorferry
