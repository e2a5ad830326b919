#include "model/version_layout.h"

#include "config/settings/builtin.h"
#include "model/blocks/fp8_scales.h"
#include "model/family.h"

namespace tensorferry {
namespace {

bool nests_in_release(const Model& model) {
  return model.architecture.family->maxtext.scan.nests_since_0_2_7;
}

bool has_router_bias(const Architecture& a) {
  return a.experts() != nullptr && a.experts()->routing.bias == RouterBias::kChoice;
}

}  // namespace

bool needs_release(const Model& model) {
  static const Strings older =
      choices_of(find_declaration("model_name", MaxTextVersion::kE591f30)->type);
  return model.architecture.family->maxtext.is_new_in_0_2_7 || model.form.flat_experts ||
         stores_fp8(model) || !is_one_of(model.name(), older);
}

bool depends_on_version(const Model& model) {
  return has_router_bias(model.architecture) || (nests_in_release(model) && model.form.scanned);
}

MaxTextVersion version_of_layout(const Model& model) {
  const bool is_released = model.variant.nests_cycles || model.variant.router_bias_is_state;
  return is_released ? MaxTextVersion::k0_2_7 : MaxTextVersion::kE591f30;
}

void lay_out_for(MaxTextVersion version, Model& model) {
  const bool is_released = version == MaxTextVersion::k0_2_7;
  model.variant.nests_cycles = is_released && nests_in_release(model);
  model.variant.router_bias_is_state = is_released && has_router_bias(model.architecture);
}

}  // namespace tensorferry
