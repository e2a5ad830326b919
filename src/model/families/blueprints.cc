#include "model/families/blueprints.h"

#include "model/blocks/experts.h"

namespace tensorferry {

WeightList::Names Modules::named(const std::string& name) const {
  std::string role = replace_all(prefix_ + name, ".", "_");
  for (const char* ending : {"_kernel", "_scale"}) {
    if (role.ends_with(ending)) role.erase(role.rfind('_'));
  }
  return {role, prefix_ + name, ""};
}

Dim Modules::size(const std::string& setting, const std::string& logical) const {
  return {logical, weights_.model().settings.positive(setting), setting};
}

Weight& Modules::array(const std::string& name, const Dims& dims) const {
  return weights_.vector(named(name), dims);
}

void Modules::dense(const std::string& module, const Dims& inputs, const Dims& outputs) const {
  weights_.kernel(named(module + ".kernel"), inputs, outputs);
}

void Modules::biased(const std::string& module, const Dims& inputs, const Dims& outputs) const {
  dense(module, inputs, outputs);
  array(module + ".bias", outputs);
}

void Modules::norm(const std::string& module, const Dim& width) const {
  array(module + ".scale", {{"norm", width.size, width.setting}});
}

void Modules::layer_norm(const std::string& module, const Dim& width) const {
  norm(module, width);
  array(module + ".bias", {{"norm", width.size, width.setting}});
}

void Modules::biased_attention(const std::string& module, const Dim& width,
                               const Dims& heads) const {
  for (const char* part : {"query", "key", "value"}) under(module).biased(part, {width}, heads);
  under(module).biased("out", heads, {width});
}

void read_experts_beside_mlp(const Settings& settings, Architecture& a) {
  const int64_t mlp = a.mlp;
  read_maxtext_experts(settings, ExpertSize::kOwn, a);
  a.mlp = mlp;
  a.experts->shared = std::max<int64_t>(0, settings.integer("shared_experts"));
}

}  // namespace tensorferry
