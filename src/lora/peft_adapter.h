#pragma once

#include "lora/adapter.h"
#include "lora/peft_config.h"

// Reading an adapter that PEFT saved. Its `factors` are named MODULE.lora_A and MODULE.lora_B, and
// what it has `saved` whole is named as in the base's tree.
namespace tensorferry {

inline constexpr std::string_view kPeftA = ".lora_A";
inline constexpr std::string_view kPeftB = ".lora_B";

// A model's folder may hold an adapter too, and is then still the model.
bool is_peft_adapter(const Checkpoint& checkpoint);
bool is_peft_folder(const Path& path);

std::shared_ptr<const PeftConfig> read_peft_config(const Checkpoint& checkpoint,
                                                   const ModelRequest& request);
// Refuses a factor without its partner, and ranks that contradict adapter_config.json.
Adapter read_peft_adapter(const WeightTree& tree, const ModelRequest& request, Notes& notes);

// Two factors, and the path by which PEFT knew their module.
struct PeftModule {
  std::string name;  // As the base's tree would spell it.
  std::string path;
  const Tensor& a;
  const Tensor& b;

  // These adapt a parameter that holds all of a layer's experts.
  bool is_stack() const { return name.ends_with(".experts"); }
  bool is_embedding() const { return contains(a.name, ".lora_embedding_A"); }
};
std::vector<PeftModule> modules_of(const Adapter& adapter);

// The path by which PEFT knew the module of a tensor that it saved.
std::string peft_module_path(const Tensor& tensor);

// What the adapter does to the weights of `model`. Both refuse an adapter for another model.
std::vector<LoraUpdate> peft_updates(const Adapter& adapter, const Model& model);
std::vector<Replacement> peft_replacements(const Adapter& adapter, const Model& model);
// Its tensors for a tower that `model` is without, which both pass over.
Strings left_out_of(const Adapter& adapter, const Model& model);

}  // namespace tensorferry
