#pragma once

#include "config/settings/model_key.h"
#include "model/weights.h"

namespace tensorferry {

// A module of the model, to which a family adds weights. Names are relative to it on both sides.
// A family that has only a blueprint gives MaxText's names alone, and gains the others to convert.
class Module {
 public:
  explicit Module(WeightList& weights) : weights_(weights) {}

  // A module inside this one. A side that has no such level gets an empty name.
  Module under(const std::string& maxtext, const std::string& hf = "") const;
  // Marks the roles of what is added to it.
  Module in_tower(Tower tower) const;
  Module in_tower_layer(int64_t layer) const;

  const Model& model() const { return weights_.model(); }
  const Architecture& architecture() const { return model().architecture; }
  ModelSettings settings() const { return model().settings; }

  // An axis that is just this setting.
  Dim size(ModelKey setting, const std::string& logical = "") const;
  Dim embed(const std::string& logical = "embed") const;

  // These take the names of tensors. Each returns the new weight, which is valid until the next is
  // added. With an expert axis first, Hugging Face numbers the experts at "{}" in the name, or else
  // stacks them on axis 0.

  // [inputs..., outputs...] in MaxText, and [outputs, inputs] in Hugging Face.
  Weight& kernel(const Names& names, const Dims& inputs, const Dims& outputs, Fold fold = {}) const;
  // Flat in Hugging Face.
  Weight& vector(const Names& names, const Dims& dims, Fold fold = {}) const;
  // The same axes on both sides.
  Weight& table(const Names& names, const Dim& rows, const Dim& columns, Fold fold = {}) const;
  // `hf_axes` lists, for each Hugging Face axis, the dims it is made of.
  Weight& array(const Names& names, const Dims& dims,
                const std::vector<std::vector<size_t>>& hf_axes, Fold fold = {}) const;

  // These take the names of modules, and add each side's usual name for the tensor.

  Weight& dense(const Names& names, const Dims& inputs, const Dims& outputs, Fold fold = {}) const;
  Weight& bias(const Names& names, const Dims& outputs, Fold fold = {}) const;
  void biased_dense(const Names& names, const Dims& inputs, const Dims& outputs) const;
  // An RMS norm, over the hidden size unless another is given.
  void norm(const Names& names, Fold fold = {}) const { norm(names, embed(), fold); }
  Weight& norm(const Names& names, Dim width, Fold fold = {}) const;
  void layer_norm(const Names& names, const Dim& width) const;
  // Query, key, value and out, each with a bias.
  void biased_attention(const Names& names, const Dim& width, const Dims& heads) const;

 private:
  Names with_tensor(Names module, const char* maxtext, const char* hf) const;
  Role role_of(const Names& names) const;
  Dim norm_dim(Dim width) const;

  WeightList& weights_;
  std::string maxtext_;
  std::string hf_;
  Tower tower_ = Tower::kNone;
  std::string tower_layer_;
};

}  // namespace tensorferry
