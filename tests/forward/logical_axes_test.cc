#include <gtest/gtest.h>

#include "forward/backends/hollow_backend.h"
#include "forward/model/transformer.h"
#include "model/family.h"
#include "validate/subject.h"

namespace tensorferry {
namespace {

// Notes the logical axes of each tensor that the model code asks for.
class NotingConventions : public Conventions {
 public:
  explicit NotingConventions(const Conventions& inner) : Conventions(inner), inner_(inner) {}

  Param param(const Role& role, int64_t layer) const override {
    Param found = inner_.param(role, layer);
    axes[found.tensor->name] = found.logical;
    return found;
  }

  mutable std::map<std::string, Strings> axes;

 private:
  const Conventions& inner_;
};

// The trace shards by the forward pass's own table, and `config check` by the families'.
TEST(LogicalAxes, AreTheSameInTheForwardPassAndTheFamilies) {
  std::set<const Family*> seen;
  for (const Preset& preset : presets()) {
    const Family& family = family_of(preset.settings());
    // m3 shards without logical axes.
    if (!family.converts() || family.maxtext.is_m3 || !seen.insert(&family).second) continue;
    const Subject subject = from_blueprint({{{"model_name", preset.name}}});
    const Model& model = subject.known.model;
    const std::unique_ptr<Conventions> own = conventions_of(subject.tree(), model);
    const NotingConventions conventions(*own);
    const Mesh mesh(subject.run, preset.settings(), std::nullopt);
    HollowBackend backend(mesh, {});
    Transformer transformer(model.architecture, conventions, backend);
    transformer.logits(transformer.hidden_states(), 0, 1);

    std::map<std::string, Strings> described;
    for (const Weight& weight : weights_of(model)) {
      Strings& axes = described[weight.maxtext.name] = {};
      for (const Dim& dim : weight.dims) axes.push_back(dim.logical);
    }
    for (const auto& [name, axes] : conventions.axes) {
      EXPECT_EQ(axes, described.at(name)) << preset.name << " " << name;
    }
  }
  EXPECT_GT(seen.size(), 10);
}

}  // namespace
}  // namespace tensorferry
