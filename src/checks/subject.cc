#include "checks/subject.h"

#include "base/error.h"
#include "checks/causes.h"
#include "models/blocks.h"
#include "models/choose_settings.h"
#include "models/family.h"
#include "models/hf_model.h"
#include "models/observe.h"
#include "models/predictions.h"
#include "models/record.h"
#include "models/siglip.h"

namespace tensorferry {
namespace {

bool looks_like_a_model(const WeightTree& tree) {
  return tree.find(kMaxTextEmbedding) != nullptr || tree.find(kMaxTextFinalNorm) != nullptr;
}

Overrides without_name(Overrides overrides) {
  overrides.erase("model_name");
  return overrides;
}

Settings borrowed_settings(const WeightTree& tree, const Subject& other,
                           const ModelRequest& request) {
  if (other.tree().side == Side::kMaxText) return other.known.model.settings;
  Settings settings = nearest_maxtext_model(other.architecture(), request).settings;
  // config.json cannot say how far MaxText padded the vocabulary.
  const Tensor* embedding = tree.find(kMaxTextEmbedding);
  if (embedding == nullptr || embedding->shape.empty() ||
      embedding->shape[0] < other.architecture().vocab) {
    return settings;
  }
  return settings.with({{"vocab_size", format_setting(embedding->shape[0])}});
}

// What the checkpoint is expected to be, before its layout is looked at.
Settings expected_settings(Subject& subject, const ModelRequest& request,
                           const std::optional<Record>& record, const Subject* other) {
  const WeightTree& tree = subject.tree();
  const Overrides given = request.model_settings();
  if (!request.name().empty()) return settings_of({{"model_name", request.name()}}, request.file);
  if (record) return settings_of(record->settings);
  const std::vector<const Preset*> fitting = fitting_presets(tree, given);
  if (behave_alike(fitting, given)) return fitting[0]->settings();
  if (other != nullptr && other->basis == Basis::kStated) {
    subject.basis = Basis::kBorrowed;
    return borrowed_settings(tree, *other, request);
  }
  subject.basis = Basis::kShapes;
  return fitting.empty() ? closest_settings(tree) : fitting[0]->settings();
}

// MaxText finds out by itself whether layers are scanned, but must be told the rest.
void note_unstated_layout(const Overrides& layout, const Overrides& said,
                          std::vector<Finding>& causes) {
  for (const auto& [key, value] : layout) {
    if (key == "scan_layers" || said.contains(key) || Settings().equals(key, value)) continue;
    causes.push_back(
        {Severity::kWarning, "unstated-setting",
         fmt::format("the checkpoint was saved with {}={}, which is not the default", key, value),
         fmt::format("Give MaxText {}={}.", key, value)});
  }
}

// Tensors that we know are missing while others stand in their place: another family, not a fault.
bool is_foreign(const KnownModel& known) {
  const Mismatches found = mismatches_of(known.tree, known.model);
  return found.extra.size() > 1 && found.missing.size() + found.misshapen.size() > 1;
}

void examine_maxtext(Subject& subject, const ModelRequest& request, const Subject* other) {
  KnownModel& known = subject.known;
  const std::optional<Record> record = read_record(known.tree.checkpoint.path);
  Overrides said = without_name(request.overrides);
  const Overrides layout = observe_layout(known.tree);
  Settings expected = expected_settings(subject, request, record, other).with(layout);
  if (request.name().empty()) expected = expected.with(observe_extras(known.tree));
  if (!known.tree.vision.empty()) {
    said.emplace("use_multimodal", format_setting(family_of(expected).has_vision()));
    said.merge(observe_siglip(known.tree));
  }
  expected = expected.with(said);
  if (!request.name().empty()) note_unstated_layout(layout, said, subject.causes);
  subject.expected_name = expected.text("model_name");
  subject.run = expected;
  known.is_identified = subject.basis != Basis::kShapes;
  known.model = model_in(known.tree, fit_settings(known.tree, expected, subject.causes));
  if (request.name().empty() && !record && is_foreign(known)) subject.basis = Basis::kNone;
  if (!record) return;
  known.config = record->config();
  known.files = record->files;
  if (!known.config) return;
  Architecture& architecture = known.model.architecture;
  architecture.vocab =
      std::min(architecture_from_hf(*known.config).vocab, known.model.form.vocab_rows);
}

void examine_hf(Subject& subject, const ModelRequest& request) {
  // They were left out of the other side on purpose.
  if (request.turns_off("mtp_num_layers")) remove_predictions(subject.known.tree);
  subject.known = identify_hf(std::move(subject.known.tree));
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

Subject examine(WeightTree tree, const ModelRequest& request, const Subject* other) {
  Subject subject{{std::move(tree)}};
  const WeightTree& held = subject.tree();
  if (held.side == Side::kHf ? !is_present(held.checkpoint.folder() / kHfConfigFile)
                             : !looks_like_a_model(held) && request.name().empty()) {
    subject.basis = Basis::kNone;
  } else if (held.side == Side::kHf) {
    examine_hf(subject, request);
  } else {
    examine_maxtext(subject, request, other);
  }
  return subject;
}

Subject imagine(const ModelRequest& request) {
  Subject subject;
  subject.run = requested_settings(request);
  subject.expected_name = subject.run.text("model_name");
  subject.known.model = model_from_settings(subject.run);
  WeightTree& tree = subject.known.tree;
  tree.side = Side::kMaxText;
  for (const auto& [name, shape] : blueprint_of(weights_of(subject.known.model), Side::kMaxText)) {
    (is_tower(name) ? tree.vision : tree.tensors)[name] = {{name, DType::kFloat32, shape}, {}};
  }
  return subject;
}

}  // namespace tensorferry
