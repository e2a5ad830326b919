#include "lora/adapter.h"

#include <algorithm>

#include "base/json.h"
#include "config/loader/config_file.h"
#include "lora/tunix_factors.h"
#include "model/blocks/lora_factors.h"
#include "weight_tree/lora_metadata.h"

namespace tensorferry {
namespace {

constexpr const char* kAlpha = "lora.lora_alpha";
constexpr const char* kRank = "lora.lora_rank";

std::string said(const ModelRequest& request, const std::string& key) {
  return stated_text(request.file, request.overrides, key);
}

std::string kernel_of(const std::string& factor) {
  return factor.substr(0, factor.size() - std::string_view(kLoraA).size());
}

int64_t rank_of(const Adapter& adapter) {
  for (const auto& [name, tensor] : adapter.factors) {
    const std::string other = kernel_of(name) + (name.ends_with(kLoraA) ? kLoraB : kLoraA);
    if (!adapter.factors.contains(other)) {
      fail("{} has the LoRA factor {}, but not {}. Use a checkpoint that has both.",
           adapter.path.string(), tensor.name, other);
    }
    if (kernel_of(name).ends_with(".scale")) {
      fail(
          "{} in {} adapts a norm, which no weight can take in. Train with a lora.lora_module_path "
          "that matches no norm.",
          tensor.name, adapter.path.string());
    }
    if (!is_float(tensor.dtype) || tensor.shape.size() < 2 || tensor.bytes() == 0) {
      fail("the LoRA factor {} in {} is {} of {}, and must be a matrix of floats. Save it again.",
           tensor.name, adapter.path.string(), name_of(tensor.dtype), format_shape(tensor.shape));
    }
  }
  // In the order of names, an A comes first.
  return adapter.factors.begin()->second.shape.back();
}

void read_settings(Adapter& adapter, const Checkpoint& checkpoint, const ModelRequest& request,
                   const Overrides& saved, Notes& notes) {
  const std::string path = adapter.path;
  const HfConfig recorded = recorded_lora_settings(checkpoint);
  for (const double rank : {stated_number(request, kRank), recorded.number("lora_rank", 0)}) {
    if (rank == 0 || rank == static_cast<double>(adapter.rank)) continue;
    fail("the LoRA factors in {} have rank {}, which contradicts {}={}. Correct that setting.",
         path, adapter.rank, kRank, rank);
  }
  const double stated = stated_number(request, kAlpha);
  const double alpha = recorded.number("lora_alpha", 0);
  if (stated != 0 && alpha != 0 && stated != alpha) {
    fail("{} was trained with {}={}, not {}. Leave that setting out.", path, kAlpha, alpha, stated);
  }
  ModelRequest run{saved};
  if (const double rank = stated_number(run, kRank); rank != static_cast<double>(adapter.rank)) {
    if (rank != 0) {
      notes.warn(
          fmt::format("the run's LoRA settings belong to another run, and are set aside: {} is {} "
                      "there but {} in the checkpoint.",
                      kRank, rank, adapter.rank));
    }
    run = {};
  }
  const double logged = stated_number(run, kAlpha);
  if (stated != 0 && logged != 0 && stated != logged) {
    notes.warn(
        fmt::format("the run had {0}={1}, but the argument {0}={2} is used. Leave the argument out "
                    "for the model as it was trained.",
                    kAlpha, logged, stated));
  }
  for (const double known : {logged, alpha, stated}) {
    if (known != 0) adapter.alpha = known;
  }
  adapter.module_path = recorded.text("lora_module_path", said(run, "lora.lora_module_path"));
  adapter.weight_qtype = recorded.text("lora_weight_qtype", said(run, "lora.lora_weight_qtype"));
  if (!adapter.weight_qtype.empty()) {
    notes.warn(fmt::format(
        "the LoRA factors were trained on base weights quantised to {0} (lora.lora_weight_qtype). "
        "On the unquantised base they give other results than the trained model did.",
        adapter.weight_qtype));
  }
}

}  // namespace

// MaxText's default of 0 means that nothing was said.
double stated_number(const ModelRequest& request, const std::string& key) {
  const std::string text = said(request, key);
  if (text.empty()) return 0;
  try {
    return Settings().with({{kRank, text}}).number(kRank);
  } catch (const InputError&) {
    fail("{}={} must be a number.", key, text);
  }
}

double Adapter::known_alpha() const {
  if (!alpha) {
    fail(
        "{} has LoRA factors of rank {}, but does not record their alpha. Pass {}= as it was in "
        "training.",
        path.string(), rank, kAlpha);
  }
  return *alpha;
}

std::string adapter_path(const ModelRequest& request) {
  return said(request, "lora.lora_restore_path");
}

void refuse_other_adapters(const ModelRequest& request) {
  for (const char* key : {"lora_input_adapters_path", "hf_lora_adapter_path"}) {
    if (said(request, key).empty()) continue;
    fail(
        "{} is not supported. Give a PEFT adapter to `tensorferry convert` as the source, with its "
        "model as --base, or name it with lora.lora_restore_path to merge it.",
        key);
  }
}

ModelRequest without_lora(ModelRequest request) {
  for (Overrides* place : {&request.overrides, &request.file}) {
    std::erase_if(*place, [](const auto& entry) { return entry.first.starts_with("lora."); });
  }
  return request;
}

bool has_lora_factors(const WeightTree& tree) {
  return (tree.side == Side::kMaxText || tree.is_tunix) &&
         std::any_of(tree.tensors.begin(), tree.tensors.end(),
                     [](const auto& entry) { return is_lora_factor(entry.first); });
}

bool has_only_lora_factors(const WeightTree& tree) {
  return has_lora_factors(tree) &&
         std::all_of(tree.tensors.begin(), tree.tensors.end(),
                     [](const auto& entry) { return is_lora_factor(entry.first); });
}

std::map<std::string, Tensor> take_factors(WeightTree& tree) {
  std::map<std::string, Tensor> factors;
  std::erase_if(tree.tensors, [&](const auto& entry) {
    return is_lora_factor(entry.first) && factors.insert(entry).second;
  });
  return factors;
}

Adapter read_adapter(WeightTree& tree, const ModelRequest& request, const Overrides& saved,
                     Notes& notes) {
  Adapter adapter{tree.checkpoint.path};
  if (!has_lora_factors(tree)) return adapter;
  adapter.factors = take_factors(tree);
  if (tree.is_tunix) adapter.describe = tunix_updates;
  read_qwix_settings(adapter, tree.checkpoint, request, saved, notes);
  return adapter;
}

void read_qwix_settings(Adapter& adapter, const Checkpoint& checkpoint, const ModelRequest& request,
                        const Overrides& saved, Notes& notes) {
  adapter.rank = rank_of(adapter);
  read_settings(adapter, checkpoint, request, saved, notes);
}

}  // namespace tensorferry
