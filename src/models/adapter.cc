#include "models/adapter.h"

#include <algorithm>
#include <set>

#include "base/json.h"
#include "config/config_file.h"
#include "formats/orbax_directory.h"
#include "models/lora.h"
#include "storage/location.h"

namespace tensorferry {
namespace {

constexpr const char* kAlpha = "lora.lora_alpha";
constexpr const char* kRank = "lora.lora_rank";

std::string said(const ModelRequest& request, const std::string& key) {
  return stated_text(request.file, request.overrides, key);
}

// MaxText's default of 0 means that nothing was said.
double said_number(const ModelRequest& request, const std::string& key) {
  const std::string text = said(request, key);
  if (text.empty()) return 0;
  try {
    return Settings().with({{kRank, text}}).number(kRank);
  } catch (const InputError&) {
    fail("{}={} must be a number.", key, text);
  }
}

// MaxText's own trainer saves its `lora` settings with each step. Tunix does not.
HfConfig recorded_settings(const Checkpoint& checkpoint) {
  const Path& tree = checkpoint.path;
  for (const Path& file : {tree / kStepMetadataFile, tree.parent_path() / kStepMetadataFile,
                           tree / kTreeMetadataFile}) {
    if (checkpoint.format != Format::kOrbax || !is_file(file)) continue;
    HfConfig lora = HfConfig::read(file).child("custom_metadata").child("lora");
    if (!lora.json().empty()) return lora;
  }
  return {Json::object(), ""};
}

std::map<std::string, Tensor> take_factors(WeightTree& tree) {
  std::map<std::string, Tensor> factors;
  std::erase_if(tree.tensors, [&](const auto& entry) {
    return is_lora_factor(entry.first) && factors.insert(entry).second;
  });
  return factors;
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
    if (!is_float(tensor.dtype) || tensor.shape.size() < 2 || tensor.bytes() == 0) {
      fail("the LoRA factor {} in {} is {} of {}, and must be a matrix of floats. Save it again.",
           tensor.name, adapter.path.string(), name_of(tensor.dtype), format_shape(tensor.shape));
    }
  }
  // In the order of names, an A comes first.
  return adapter.factors.begin()->second.shape.back();
}

void read_settings(Adapter& adapter, const Checkpoint& checkpoint, const ModelRequest& request,
                   Notes& notes) {
  const std::string path = adapter.path;
  const HfConfig recorded = recorded_settings(checkpoint);
  adapter.rank = rank_of(adapter);
  for (const double rank : {said_number(request, kRank), recorded.number("lora_rank", 0)}) {
    if (rank == 0 || rank == static_cast<double>(adapter.rank)) continue;
    fail("the LoRA factors in {} have rank {}, which contradicts {}={}. Correct that setting.",
         path, adapter.rank, kRank, rank);
  }
  const double stated = said_number(request, kAlpha);
  const double alpha = recorded.number("lora_alpha", 0);
  if (stated != 0 && alpha != 0 && stated != alpha) {
    fail("{} was trained with {}={}, not {}. Leave that setting out.", path, kAlpha, alpha, stated);
  }
  if (stated != 0 || alpha != 0) adapter.alpha = stated != 0 ? stated : alpha;
  adapter.module_path = recorded.text("lora_module_path");
  if (const std::string type = recorded.text("lora_weight_qtype"); !type.empty()) {
    notes.warn(fmt::format(
        "the LoRA factors were trained on base weights quantised to {}, so results on the "
        "unquantised base will differ a little.",
        type));
  }
}

WeightTree open_beside(const Path& path, const WeightTree& base, Notes& notes) {
  if (base.side == Side::kHf) {
    fail(
        "lora.lora_restore_path needs a MaxText base, and {} is a Hugging Face model. Convert it "
        "to "
        "MaxText first, or export the adapter alone with --to peft.",
        base.checkpoint.path.string());
  }
  WeightTree tree = open_weights(path, notes);
  if (!has_lora_factors(tree)) {
    fail("{} holds no LoRA factors of MaxText's (kernel_lora_a). Check lora.lora_restore_path.",
         path.string());
  }
  if (has_lora_factors(base) && base.checkpoint.path != tree.checkpoint.path) {
    fail(
        "{} has LoRA factors of its own. Leave lora.lora_restore_path out, or give the plain base.",
        base.checkpoint.path.string());
  }
  if (!has_only_lora_factors(tree)) {
    notes.say(fmt::format("taking only the LoRA factors from {}.", path.string()));
  }
  return tree;
}

}  // namespace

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
        "{} is not supported. Merge that LoRA adapter into the weights first, as peft's "
        "merge_and_unload does.",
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
  return tree.side == Side::kMaxText &&
         std::any_of(tree.tensors.begin(), tree.tensors.end(),
                     [](const auto& entry) { return is_lora_factor(entry.first); });
}

bool has_only_lora_factors(const WeightTree& tree) {
  return has_lora_factors(tree) &&
         std::all_of(tree.tensors.begin(), tree.tensors.end(),
                     [](const auto& entry) { return is_lora_factor(entry.first); });
}

Adapter take_adapter(WeightTree& tree, const ModelRequest& request, Notes& notes) {
  refuse_other_adapters(request);
  Adapter adapter{tree.checkpoint.path};
  if (const std::string path = adapter_path(request); !path.empty()) {
    WeightTree beside = open_beside(user_path(path), tree, notes);
    take_factors(tree);
    adapter = {beside.checkpoint.path, take_factors(beside)};
    // So that no output replaces it.
    tree.checkpoint.files.push_back(adapter.path);
    read_settings(adapter, beside.checkpoint, request, notes);
  } else if (has_lora_factors(tree)) {
    adapter.factors = take_factors(tree);
    read_settings(adapter, tree.checkpoint, request, notes);
  } else if (tree.side == Side::kHf && is_file(tree.checkpoint.folder() / "adapter_config.json")) {
    notes.warn(fmt::format(
        "the PEFT adapter in {} is not applied. To keep it, merge it first with merge_and_unload.",
        tree.checkpoint.folder().string()));
  }
  return adapter;
}

std::vector<Weight> adapted_kernels(const Adapter& adapter, const Model& model) {
  std::vector<Weight> kernels;
  std::set<std::string> placed;
  for (Weight& weight : weights_of(model)) {
    if (!takes_lora(weight) || !adapter.factors.contains(weight.maxtext.name + kLoraA)) continue;
    const LoraFactors factors = lora_factors(model, weight, adapter.rank);
    for (const Home* home : {&factors.a.maxtext, &factors.b.maxtext}) {
      const Tensor& tensor = adapter.factors.at(home->name);
      if (tensor.shape != home->shape) {
        fail(
            "the LoRA factor {} in {} is {}, but {} at rank {} needs {}. Check that it was trained "
            "on this model, with these sizes.",
            tensor.name, adapter.path.string(), format_shape(tensor.shape), model.name(),
            adapter.rank, format_shape(home->shape));
      }
      placed.insert(home->name);
    }
    kernels.push_back(std::move(weight));
  }
  for (const auto& [name, tensor] : adapter.factors) {
    if (placed.contains(name)) continue;
    if (!kernel_of(name).ends_with(".kernel")) {
      fail(
          "{} in {} adapts experts or an embedding, and only LoRA on kernels is supported. Merge "
          "it "
          "in MaxText.",
          tensor.name, adapter.path.string());
    }
    fail(
        "the LoRA factor {} in {} belongs to no kernel of {} with scan_layers={}. Check the model, "
        "and rescan the base if the adapter was trained in the other layout.",
        tensor.name, adapter.path.string(), model.name(), format_setting(model.form.scanned));
  }
  return kernels;
}

}  // namespace tensorferry
