#include "validate/subject.h"

#include "base/error.h"
#include "config/loader/config_file.h"
#include "lora/peft_adapter.h"
#include "model/scan_layout.h"
#include "validate/shapes/causes.h"
#include "weight_tree/mtp_tensors.h"

namespace tensorferry {
namespace {

Overrides without_name(Overrides overrides) {
  overrides.erase("model_name");
  return overrides;
}

void examine_hf(Subject& subject, const ModelRequest& request) {
  subject.expected_name = "its config.json";
  const bool named = !request.name().empty();
  subject.run =
      named ? requested_settings(request) : Settings().with(request.file).with(request.overrides);
  subject.known.model.architecture = fit_config(subject.known, subject.causes);
  subject.known.model.form.vocab_rows = subject.architecture().vocab;
}

}  // namespace

Settings requested_settings(const ModelRequest& request) {
  if (request.name().empty())
    fail("no model is named. Pass --model NAME; `tensorferry models` lists them.");
  return settings_of({{"model_name", request.name()}}, request.file)
      .with(without_name(request.overrides));
}

Subject examine(ModelSource source, const Subject* other, Notes& notes) {
  if (is_peft_adapter(source.tree.checkpoint)) return {{std::move(source.tree)}, Basis::kNone};
  const ModelRequest request = source.request;
  // They were left out of the other side on purpose.
  if (source.tree.side == Side::kHf && request.turns_off("mtp_num_layers"))
    remove_mtp_layers(source.tree);
  const bool lends = other != nullptr && other->basis == Basis::kStated;
  Identity identity =
      identify(std::move(source), Purpose::kCheck, notes, lends ? &other->known : nullptr);
  Subject subject{.basis = identity.basis,
                  .expected_name = identity.expected.values().text("model_name"),
                  .run = identity.expected.values(),
                  .assumed = identity.assumed,
                  .assumption = identity.assumption()};
  for (const Discrepancy& discrepancy : identity.discrepancies)
    subject.causes.push_back(finding_of(discrepancy));
  subject.known = std::move(static_cast<KnownModel&>(identity));
  if (subject.tree().side == Side::kHf && subject.basis != Basis::kNone)
    examine_hf(subject, request);
  return subject;
}

Subject from_blueprint(const ModelRequest& request) {
  Subject subject;
  subject.run = requested_settings(request);
  subject.expected_name = subject.run.text("model_name");
  // As an import does, this takes the only layout that there is.
  if (!can_scan(model_from_settings(subject.run))) {
    if (stated_text(request.file, request.overrides, "scan_layers").empty())
      subject.run = subject.run.with({{"scan_layers", "false"}});
    require_scannable(model_from_settings(subject.run));
  }
  subject.known.model = model_from_settings(subject.run);
  WeightTree& tree = subject.known.tree;
  tree.side = Side::kMaxText;
  std::vector<Weight> weights = weights_of(subject.known.model);
  for (Weight& weight : weights) weight.is_state = false;  // A run has its state too.
  for (const auto& [name, shape] : blueprint_of(weights, Side::kMaxText)) {
    (is_tower(name) ? tree.vision : tree.tensors)[name] = {{name, DType::kFloat32, shape}, {}};
  }
  return subject;
}

}  // namespace tensorferry
