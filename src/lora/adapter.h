#pragma once

#include "lora/update.h"
#include "weight_tree/known_model.h"

namespace tensorferry {

// This folder reads LoRA factors of any framework as `LoraUpdate`s. It merges those into their
// kernels as the kernels stream past, or lays them out as an adapter for PEFT or MaxText.

struct Adapter;
class PeftConfig;

// How MaxText stores them is in model/blocks/lora_factors.h.
std::vector<LoraUpdate> maxtext_updates(const Adapter& adapter, const Model& model);

// A checkpoint's LoRA factors, and what is known of how they were trained.
struct Adapter {
  Path path;
  std::map<std::string, Tensor> factors;
  int64_t rank = 0;
  std::optional<double> alpha;
  std::string module_path;   // If it was recorded.
  std::string weight_qtype;  // How the base was quantised in training, if it was.
  // The MaxText model that the factors are laid out for, where the base is Hugging Face's.
  std::optional<Model> model;
  // Says what the factors do to a model, and refuses those that fit none of its weights.
  std::vector<LoraUpdate> (*describe)(const Adapter&, const Model&) = maxtext_updates;
  // Of a PEFT adapter, whose ranks and alphas may differ from module to module.
  std::shared_ptr<const PeftConfig> peft;
  std::map<std::string, Tensor> saved;  // What it holds whole.

  bool empty() const { return factors.empty(); }
  std::vector<LoraUpdate> updates(const Model& base) const {
    return describe(*this, model ? *model : base);
  }
  // Both refuse where alpha is unknown.
  double known_alpha() const;
  double scale() const { return known_alpha() / static_cast<double>(rank); }
};

// PEFT's config has no place for `weight_qtype`, so it follows this in the adapter's model card.
inline constexpr const char* kModelCardFile = "README.md";
inline constexpr const char* kWeightQtypeLabel = "lora_weight_qtype: ";

// lora.lora_restore_path, or nothing.
std::string adapter_path(const ModelRequest& request);
// Refuses the settings that name adapters of other kinds.
void refuse_other_adapters(const ModelRequest& request);
ModelRequest without_lora(ModelRequest request);

bool has_lora_factors(const WeightTree& tree);
bool has_only_lora_factors(const WeightTree& tree);

std::map<std::string, Tensor> take_factors(WeightTree& tree);
// Takes the factors out of the tree, with their settings. `saved` holds those of their run.
Adapter read_adapter(WeightTree& tree, const ModelRequest& request, const Overrides& saved,
                     Notes& notes);
// Qwix names a factor after its kernel, with _lora_a or _lora_b, in MaxText and in Tunix. This
// gives an adapter of such factors its rank, and the alpha that is stated or saved.
void read_qwix_settings(Adapter& adapter, const Checkpoint& checkpoint, const ModelRequest& request,
                        const Overrides& saved, Notes& notes);

// lora.lora_alpha or lora.lora_rank as it is stated, or 0.
double stated_number(const ModelRequest& request, const std::string& key);

}  // namespace tensorferry
