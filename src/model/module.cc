#include "model/module.h"

#include <numeric>

#include "base/error.h"
#include "model/family.h"

namespace tensorferry {
namespace {

std::vector<size_t> axes_from(size_t first, size_t count) {
  std::vector<size_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

}  // namespace

Module Module::under(const std::string& maxtext, const std::string& hf) const {
  Module inner = *this;
  if (!maxtext.empty()) inner.maxtext_ += maxtext + ".";
  if (!hf.empty()) inner.hf_ += hf + ".";
  return inner;
}

Module Module::in_tower(Tower tower) const {
  Module marked = *this;
  marked.tower_ = tower;
  return marked;
}

Module Module::in_tower_layer(int64_t layer) const {
  Module marked = *this;
  marked.tower_layer_ = fmt::format("layer_{}", layer);
  return marked;
}

Dim Module::size(ModelKey setting, const std::string& logical) const {
  return {logical, settings().positive(setting), setting.name()};
}

Dim Module::embed(const std::string& logical) const {
  return {logical, architecture().embed, "base_emb_dim"};
}

Weight& Module::kernel(const Names& names, const Dims& inputs, const Dims& outputs,
                       Fold fold) const {
  Dims dims = inputs;
  dims.insert(dims.end(), outputs.begin(), outputs.end());
  Weight& weight = array(
      names, dims, {axes_from(inputs.size(), outputs.size()), axes_from(0, inputs.size())}, fold);
  weight.input_dims = inputs.size() - (weight.experts > 0 && inputs[0].is_slot ? 1 : 0);
  return weight;
}

Weight& Module::vector(const Names& names, const Dims& dims, Fold fold) const {
  return array(names, dims, {axes_from(0, dims.size())}, fold);
}

Weight& Module::table(const Names& names, const Dim& rows, const Dim& columns, Fold fold) const {
  return array(names, {rows, columns}, {{0}, {1}}, fold);
}

Weight& Module::array(const Names& names, const Dims& dims,
                      const std::vector<std::vector<size_t>>& hf_axes, Fold fold) const {
  Role role = role_of(names);
  role.tower = tower_;
  if (role.module.empty()) role.module = tower_layer_;
  return weights_.add({role, maxtext_ + names.maxtext, names.hf.empty() ? "" : hf_ + names.hf},
                      dims, hf_axes, fold);
}

Weight& Module::dense(const Names& names, const Dims& inputs, const Dims& outputs,
                      Fold fold) const {
  return kernel(with_tensor(names, ".kernel", ".weight"), inputs, outputs, fold);
}

Weight& Module::bias(const Names& names, const Dims& outputs, Fold fold) const {
  Names of_bias = with_tensor(names, ".bias", ".bias");
  of_bias.role.is_bias = true;
  return vector(of_bias, outputs, fold);
}

void Module::biased_dense(const Names& names, const Dims& inputs, const Dims& outputs) const {
  dense(names, inputs, outputs);
  bias(names, outputs);
}

Weight& Module::norm(const Names& names, Dim width, Fold fold) const {
  return vector(with_tensor(names, ".scale", ".weight"), {norm_dim(std::move(width))}, fold);
}

void Module::layer_norm(const Names& names, const Dim& width) const {
  norm(names, width);
  bias(names, {norm_dim(width)});
}

void Module::biased_attention(const Names& names, const Dim& width, const Dims& heads) const {
  const Module attention = under(names.maxtext, names.hf);
  const auto named = [&](Role::Kind role, const char* maxtext, const char* hf) {
    return Names(role, maxtext, names.hf.empty() ? "" : hf);
  };
  attention.biased_dense(named(Role::kQuery, "query", "q_proj"), {width}, heads);
  attention.biased_dense(named(Role::kKey, "key", "k_proj"), {width}, heads);
  attention.biased_dense(named(Role::kValue, "value", "v_proj"), {width}, heads);
  attention.biased_dense(named(Role::kOut, "out", "out_proj"), heads, {width});
}

Names Module::with_tensor(Names module, const char* maxtext, const char* hf) const {
  module.role = role_of(module);
  module.maxtext += maxtext;
  if (!module.hf.empty()) module.hf += hf;
  return module;
}

Role Module::role_of(const Names& names) const {
  Role role = names.role;
  if (role.is_empty()) role.module = replace_all(maxtext_ + names.maxtext, ".", "_");
  return role;
}

// The norms of a tower are not sharded.
Dim Module::norm_dim(Dim width) const {
  width.logical = tower_ == Tower::kNone ? architecture().family->maxtext.norm_axis : "";
  return width;
}

}  // namespace tensorferry
