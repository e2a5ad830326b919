#include "config/loader/remat.h"

#include "config/loader/resolve.h"
#include "config/settings/value.h"

namespace tensorferry {
namespace {

// The preset policies are unions of these groups.
enum Group : uint8_t {
  kCustomOnly = 0,
  kProjections = 1,
  kFusedProjection = 2,
  kOutProjection = 4,
  kMlpInputs = 8,
  kMlpOutput = 16,
  kContext = 32,
};
constexpr int kQkv = kProjections | kFusedProjection;
constexpr int kMinimal = kQkv | kOutProjection | kMlpInputs | kMlpOutput;

struct RematTensor {
  const char* name;
  Group group = kCustomOnly;
  MaxTextVersion since = MaxTextVersion::kE591f30;
};

// The one table. No other list of these names may be written.
constexpr RematTensor kTensors[] = {
    {"decoder_layer_input"},
    {"indexer_cutoff_threshold"},
    {"context", kContext},
    {"ulysses_qkv", kCustomOnly, MaxTextVersion::k0_2_7},
    {"mlpwi", kMlpInputs},
    {"moe_mlpwi_0"},
    {"moe_x_sorted", kCustomOnly, MaxTextVersion::k0_2_7},
    {"moe_routed_output", kCustomOnly, MaxTextVersion::k0_2_7},
    {"moe_routing_maps", kCustomOnly, MaxTextVersion::k0_2_7},
    {"moe_packed_routing_maps", kCustomOnly, MaxTextVersion::k0_2_7},
    {"moe_tc_routing_checkpoint", kCustomOnly, MaxTextVersion::k0_2_7},
    {"moe_mlpwi_1"},
    {"moe_mlpwo"},
    {"te_moe_dispatch_remat_location", kCustomOnly, MaxTextVersion::k0_2_7},
    {"mlpwi_0", kMlpInputs},
    {"mlpwi_1", kMlpInputs},
    {"mlpwo", kMlpOutput},
    {"query_proj", kProjections},
    {"key_proj", kProjections},
    {"value_proj", kProjections},
    {"kv_proj", kProjections},
    {"query_wa_proj"},
    {"kv_wa_proj"},
    {"mla_kv"},
    {"mla_q"},
    {"qkv_proj", kFusedProjection},
    {"attention_out"},
    {"out_proj", kOutProjection},
    {"gdn", kCustomOnly, MaxTextVersion::k0_2_7},
    {"gdn_states", kCustomOnly, MaxTextVersion::k0_2_7},
    {"gdn_cp_state", kCustomOnly, MaxTextVersion::k0_2_7},
};

struct Policy {
  const char* name;
  int groups = 0;
  bool offloads = false;
};

// `quantization` is a name inside TransformerEngine, which no setting selects.
constexpr Policy kPolicies[] = {
    {"full"},
    {"custom"},
    {"minimal", kMinimal},
    {"minimal_with_context", kMinimal | kContext},
    {"minimal_flash", kMinimal | kContext},
    {"minimal_with_quantization", kMinimal},
    {"minimal_with_context_and_quantization", kMinimal | kContext},
    {"save_qkv_proj", kQkv},
    {"save_out_proj", kOutProjection},
    {"save_dot_except_mlp", kQkv | kOutProjection},
    {"save_dot_except_mlpwi", kQkv | kOutProjection | kMlpOutput},
    {"save_dot_with_context_except_mlp", kQkv | kOutProjection | kContext},
    {"qkv_proj_offloaded", kProjections, true},
    {"minimal_offloaded", kMinimal, true},
};

}  // namespace

Strings selectable_tensors(MaxTextVersion version) {
  Strings names;
  for (const RematTensor& tensor : kTensors) {
    if (version >= tensor.since) names.emplace_back(tensor.name);
  }
  return names;
}

Strings selectable_tensors(const Config& config) {
  const Strings own = config.release.remat_list(Trainer::kPretrain);
  return own.empty() ? selectable_tensors(config.release.version()) : own;
}

Strings remat_policies() {
  Strings names;
  for (const Policy& policy : kPolicies) names.emplace_back(policy.name);
  return names;
}

bool is_remat_off(const Config& config) {
  return config.release.is_at_least(MaxTextVersion::k0_2_7) && !is_truthy(config["remat_policy"]);
}

Saved saved_tensors(const Config& config) {
  Saved saved;
  if (is_remat_off(config)) saved.on_device = selectable_tensors(config);
  if (config["remat_policy"] == "custom") {
    for (const std::string& name : selectable_tensors(config)) {
      if (config[name] == "device") saved.on_device.push_back(name);
      if (config[name] == "offload") saved.offloaded.push_back(name);
    }
  }
  for (const Policy& policy : kPolicies) {
    for (const RematTensor& tensor : kTensors) {
      if (config["remat_policy"] == policy.name && (tensor.group & policy.groups) != 0)
        (policy.offloads ? saved.offloaded : saved.on_device).emplace_back(tensor.name);
    }
  }
  return saved;
}

}  // namespace tensorferry
