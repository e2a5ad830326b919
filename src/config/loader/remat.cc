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
};

// The one table. No other list of these names may be written.
constexpr RematTensor kTensors[] = {
    {"decoder_layer_input"},
    {"indexer_cutoff_threshold"},
    {"context", kContext},
    {"mlpwi", kMlpInputs},
    {"moe_mlpwi_0"},
    {"moe_mlpwi_1"},
    {"moe_mlpwo"},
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

const Strings& selectable_tensors() {
  static const Strings names = [] {
    Strings all;
    for (const RematTensor& tensor : kTensors) all.emplace_back(tensor.name);
    return all;
  }();
  return names;
}

Strings selectable_tensors(const Config& config) {
  const Strings own = config.release.remat_list(Trainer::kPretrain);
  return own.empty() ? selectable_tensors() : own;
}

Strings remat_policies() {
  Strings names;
  for (const Policy& policy : kPolicies) names.emplace_back(policy.name);
  return names;
}

Saved saved_tensors(const Config& config) {
  Saved saved;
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
