#pragma once

#include "model/family.h"

// The families of which only MaxText's tensors are known. That serves the shapes and values checks,
// and comparing two MaxText checkpoints.
namespace tensorferry {

class BlueprintFamily : public Family {
 public:
  BlueprintFamily(std::string title, std::string decoder_block)
      : Family({std::move(title), std::move(decoder_block)}) {}
  bool converts() const override { return false; }
};

// Adds the tensors of MaxText's modules, which have no Hugging Face names.
class Modules {
 public:
  explicit Modules(WeightList& weights, std::string prefix = "")
      : weights_(weights), prefix_(std::move(prefix)) {}
  Modules under(const std::string& module) const {
    return Modules(weights_, prefix_ + module + ".");
  }

  // An axis that is just this setting.
  Dim size(const std::string& setting, const std::string& logical = "") const;

  Weight& array(const std::string& name, const Dims& dims) const;
  void dense(const std::string& module, const Dims& inputs, const Dims& outputs) const;
  void biased(const std::string& module, const Dims& inputs, const Dims& outputs) const;
  void norm(const std::string& module, const Dim& width) const;
  void layer_norm(const std::string& module, const Dim& width) const;
  // Query, key, value and out, each with a bias.
  void biased_attention(const std::string& module, const Dim& width, const Dims& heads) const;

 private:
  WeightList::Names named(const std::string& name) const;

  WeightList& weights_;
  std::string prefix_;
};

// The experts, beside a dense MLP that keeps its own size.
void read_experts_beside_mlp(const Settings& settings, Architecture& architecture);

// Qwen's vision tower and projector, under module names that start with `stem`.
void add_qwen_vision(WeightList& weights, const std::string& stem);

const Family& gemma1();
const Family& gemma4();
const Family& gemma4_small();
const Family& gpt3();
const Family& llama4();
const Family& envy();
const Family& deepseek3_2();
const Family& deepseek4();
const Family& qwen3_custom();
const Family& qwen3_vl();
const Family& qwen3_vl_moe();
const Family& qwen3_omni();

}  // namespace tensorferry
