#include "report/inspection.h"

#include "base/json.h"
#include "base/units.h"
#include "models/blocks.h"
#include "models/choose_settings.h"
#include "models/family.h"
#include "models/observe.h"
#include "models/record.h"
#include "report/tensor_table.h"

namespace tensorferry {
namespace {

void guess_from_config(const WeightTree& tree, Inspection& inspection) {
  const KnownModel known = identify_hf(tree);
  inspection.family = known.model.architecture.family->names().title;
  inspection.model_text = inspection.family + ", with no MaxText preset";
  if (known.tied_head_copy) inspection.parameters -= element_count(known.tied_head_copy->shape);
  Notes unheard;
  const Model model = choose_maxtext_model(known.model.architecture, {}, unheard);
  const Overrides changed = differences_from_preset(model.settings);
  for (const std::string& key : size_keys()) {
    if (changed.contains(key) && key != "vocab_size") return;
  }
  inspection.models = {model.name()};
  inspection.model_text = model.name();
}

void guess_from_shapes(const WeightTree& tree, Inspection& inspection) {
  const Settings closest = closest_settings(tree);
  if (!fits(tree, closest)) return;
  inspection.family = family_of(closest).names().title;
  for (const Preset* preset : fitting_presets(tree, {})) inspection.models.push_back(preset->name);
  inspection.model_text = inspection.models.empty()
                              ? inspection.family + "-like, with the sizes of no MaxText preset"
                              : join(inspection.models, " or ");
  if (const std::optional<Record> record = read_record(tree.checkpoint.path)) {
    const std::string name = record->settings.at("model_name");
    inspection.models = {name};
    inspection.family = family_of(settings_of(record->settings)).names().title;
    inspection.model_text = fmt::format("{}{}, as recorded at import", name,
                                        record->settings.size() > 1 ? " with overrides" : "");
  }
}

void guess_model(Inspection& inspection) {
  const WeightTree tree = weight_tree(inspection.checkpoint);
  if (tree.side == Side::kHf) {
    if (!is_present(tree.checkpoint.folder() / kHfConfigFile)) return;
    inspection.layout = tree.layout;
    guess_from_config(tree, inspection);
  } else if (tree.find(kMaxTextEmbedding) != nullptr) {
    inspection.layout = tree.layout;
    inspection.scanned = Settings().with(observe_layout(tree)).flag("scan_layers");
    guess_from_shapes(tree, inspection);
  }
}

int64_t total_bytes(const Checkpoint& checkpoint) {
  int64_t bytes = 0;
  for (const Tensor& tensor : checkpoint.tensors) bytes += tensor.bytes();
  return bytes;
}

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

}  // namespace

Inspection inspect(const Path& path, Notes& notes) {
  Inspection inspection{open_checkpoint(path, notes)};
  for (const Tensor& tensor : inspection.checkpoint.tensors) {
    if (is_weight(tensor.name)) inspection.parameters += element_count(tensor.shape);
  }
  try {
    guess_model(inspection);
  } catch (const InputError& error) {
    // Any checkpoint can be listed, whether or not it can be converted.
    notes.say(error.what());
  }
  return inspection;
}

std::string format_inspection(const Inspection& inspection) {
  const Checkpoint& checkpoint = inspection.checkpoint;
  std::string layout = inspection.layout.empty() ? "not a known model layout" : inspection.layout;
  if (inspection.scanned) layout += *inspection.scanned ? ", scanned" : ", unscanned";
  std::vector<Strings> rows = {
      {"path", checkpoint.path},
      {"format", fmt::format("{} ({})", name_of(checkpoint.format), checkpoint.encoding)},
      {"layout", layout},
      {"model", inspection.model_text.empty() ? "unknown" : inspection.model_text},
      {"parameters", fmt::format("{} ({})", format_grouped(inspection.parameters),
                                 format_count(inspection.parameters))},
      {"size", fmt::format("{} in {}", format_bytes(total_bytes(checkpoint)),
                           count_of(checkpoint.tensors.size(), "tensor"))}};
  if (checkpoint.step) rows.insert(rows.begin() + 3, {"step", std::to_string(*checkpoint.step)});
  if (!checkpoint.other_leaves.empty())
    rows.push_back({"text leaves", list_some(checkpoint.other_leaves)});
  return format_table(rows) + "\n" +
         format_tensor_table({checkpoint.tensors.begin(), checkpoint.tensors.end()});
}

std::string format_inspection_json(const Inspection& inspection) {
  const Checkpoint& checkpoint = inspection.checkpoint;
  Json tensors = Json::object();
  for (const Tensor& tensor : checkpoint.tensors) {
    tensors[tensor.name] = {{"dtype", name_of(tensor.dtype)}, {"shape", tensor.shape}};
  }
  return format_json({{"schema", 1},
                      {"path", checkpoint.path.string()},
                      {"format", lowercase(name_of(checkpoint.format))},
                      {"encoding", checkpoint.encoding},
                      {"layout", text_or_null(inspection.layout)},
                      {"scanned", inspection.scanned ? Json(*inspection.scanned) : Json()},
                      {"step", checkpoint.step ? Json(*checkpoint.step) : Json()},
                      {"family", text_or_null(inspection.family)},
                      {"models", inspection.models},
                      {"parameters", inspection.parameters},
                      {"bytes", total_bytes(checkpoint)},
                      {"tensors", tensors}});
}

}  // namespace tensorferry
