#include "convert/head_order.h"

#include "base/error.h"
#include "config/settings/value.h"

namespace tensorferry {
namespace {

constexpr const char* kHeadShardsKey = "ici_tensor_parallelism";

int64_t shards_of_fused_heads(const Identity& source) {
  if (source.tree.side != Side::kMaxText || !source.model.form.fused_qkv) return 1;
  const Lineage& lineage = source.lineage;
  Overrides saved;
  if (!lineage.run && lineage.original && lineage.original->origin == Origin::kRecord) {
    saved = lineage.original->record.settings;
  } else if (const RunSettings* run = lineage.last_run()) {
    saved = run->values;
  }
  return Settings().with(saved).integer(kHeadShardsKey);
}

}  // namespace

Overrides keep_head_order(const Identity& source, const Model& target,
                          const std::optional<Mesh>& mesh, Notes& notes) {
  const int64_t saved = shards_of_fused_heads(source);
  int64_t wanted = 1;
  if (target.form.fused_qkv) wanted = mesh ? mesh->split_on("tensor").shards : saved;
  if (saved != wanted && saved == 1)
    fail("tensor parallelism would reorder the heads of qkv_proj. Pass fused_qkv=false.");
  if (saved != wanted) {
    fail(
        "the run had {}={}, which orders the heads of qkv_proj. Keep that size, and "
        "fused_qkv=true.",
        kHeadShardsKey, saved);
  }
  if (saved != 1) return {{kHeadShardsKey, format_setting(saved)}};
  if (target.form.fused_qkv) {
    notes.warn(
        "qkv_proj is laid out for runs without tensor parallelism, which would reorder its heads.");
  }
  return {};
}

}  // namespace tensorferry
