#include "inspect/inspection.h"

#include "base/json.h"
#include "base/units.h"
#include "config/settings/value.h"
#include "formats/quantized/block_scales.h"
#include "identify/choose_settings.h"
#include "identify/identify.h"
#include "identify/observe.h"
#include "identify/original.h"
#include "inspect/peft_inspection.h"
#include "inspect/tensor_table.h"
#include "lora/peft_adapter.h"
#include "model/family.h"

namespace tensorferry {
namespace {

void guess_from_config(const WeightTree& tree, Inspection& inspection) {
  const KnownModel known = identify_hf(tree);
  inspection.family = known.model.architecture.family->title;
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
  inspection.family = family_of(closest).title;
  for (const Preset* preset : fitting_presets(tree, {})) inspection.models.push_back(preset->name);
  inspection.model_text = inspection.models.empty()
                              ? inspection.family + "-like, with the sizes of no MaxText preset"
                              : join(inspection.models, " or ");
}

Strings keys_to_show(const Identity& identity) {
  const Model& model = identity.model;
  Strings keys = {"model_name", "decoder_block", "logits_via_embedding"};
  for (const std::string& key : size_keys()) {
    const bool is_in_every_model =
        key.starts_with("base_") || key == "head_dim" || key == "vocab_size";
    if ((is_in_every_model && key != "base_moe_mlp_dim") ||
        !Settings().equals(key, model.settings.spelling(key)))
      keys.push_back(key);
  }
  for (const Strings& some :
       {behaviour_keys(model), layout_keys(), model.pipeline ? pipeline_keys() : Strings{}}) {
    for (const std::string& key : some) {
      // Few trees have the release's layouts of experts.
      if (key.starts_with("moe_") && is_one_of(key, layout_keys()) && !model.settings.flag(key))
        continue;
      if (!is_one_of(key, keys)) keys.push_back(key);
    }
  }
  if (identity.context_length) keys.emplace_back(kContextKey);
  return keys;
}

void list_settings(const Identity& identity, Inspection& inspection) {
  const Settings& settings = identity.model.settings;
  for (const std::string& key : keys_to_show(identity)) {
    Origin origin = identity.expected.origin_of(key);
    const bool shows =
        is_one_of(key, size_keys()) || is_one_of(key, {"decoder_block", "logits_via_embedding"});
    if ((shows && origin == Origin::kPreset) ||
        !identity.expected.values().equals(key, settings.spelling(key)))
      origin = Origin::kShapes;
    if (is_one_of(key, identity.assumed)) origin = Origin::kPreset;
    inspection.settings.push_back({key, settings.text(key), origin});
  }
}

void list_lora_settings(ModelSource source, Inspection& inspection, Notes& notes) {
  const bool is_stated = source.request.overrides.contains("lora.lora_alpha");
  const Adapter adapter = take_adapter(source, notes);
  if (adapter.empty()) return;
  inspection.settings.push_back({"lora.lora_rank", format_setting(adapter.rank), Origin::kShapes});
  if (!adapter.alpha) return;
  inspection.settings.push_back({"lora.lora_alpha", format_setting(*adapter.alpha),
                                 is_stated ? Origin::kArgument : Origin::kRun});
}

void describe_maxtext(const ModelSource& source, Inspection& inspection, Notes& notes) {
  const WeightTree& tree = source.tree;
  const bool is_adapter = has_only_lora_factors(tree);
  inspection.layout = tree.layout;
  inspection.scanned = Settings().with(observe_layout(tree)).flag("scan_layers");
  if (source.lineage.run) inspection.run_settings = source.lineage.run->file;
  inspection.base = source.lineage.base;

  const Identity identity = identify(source, Purpose::kCheck, notes);
  const Origin origin = identity.expected.origin_of("model_name");
  if (origin != Origin::kPreset && origin != Origin::kShapes) {
    const std::map<Origin, const char*> sources = {{Origin::kArgument, "named"},
                                                   {Origin::kRun, "the run saved it"},
                                                   {Origin::kRecord, "recorded at import"},
                                                   {Origin::kBase, "its base is"}};
    const Model& model = identity.model;
    inspection.models = {model.name()};
    inspection.family = model.architecture.family->title;
    inspection.model_text =
        fmt::format("{}{}, as {}", model.name(),
                    differences_from_preset(model.settings).size() > 1 ? " with overrides" : "",
                    sources.at(origin));
  } else if (!is_adapter) {
    guess_from_shapes(tree, inspection);
  }
  if (is_adapter)
    inspection.model_text =
        "a LoRA adapter" + (inspection.models.empty() ? "" : " for " + inspection.model_text);
  if (!inspection.family.empty()) list_settings(identity, inspection);
  list_lora_settings(source, inspection, notes);
}

void describe_tunix(ModelSource source, Inspection& inspection, Notes& notes) {
  inspection.base = source.lineage.base;
  list_lora_settings(source, inspection, notes);
  if (has_only_lora_factors(source.tree)) {
    inspection.model_text = "a LoRA adapter";
    return;
  }
  take_factors(source.tree);
  const Identity identity = identify(source, Purpose::kCheck, notes);
  if (identity.basis == Basis::kNone) return;
  if (!identity.is_identified) return guess_from_shapes(identity.tree, inspection);
  inspection.family = identity.model.architecture.family->title;
  inspection.model_text = inspection.family;
  if (identity.config) {
    inspection.model_text += ", as in " + identity.config->origin();
  } else {
    inspection.models = {identity.model.name()};
    inspection.model_text = identity.model.name();
  }
}

// Scales are no parameters, and one packed element holds several.
void count_parameters(const WeightTree& tree, Inspection& inspection) {
  inspection.parameters = 0;
  for (const auto* part : {&tree.tensors, &tree.vision, &tree.hf_only}) {
    for (const auto& [name, tensor] : *part) {
      inspection.parameters += element_count(tensor.shape);
      if (const QuantizedStorage* storage = as_quantized(tensor))
        ++inspection.quantized[std::string(name_of(storage->scales().coding))];
    }
  }
}

// The settings of whichever preset is closest would only mislead.
bool is_unnamed(const Inspection& inspection) {
  return !inspection.settings.empty() && inspection.settings.front().origin == Origin::kPreset;
}

std::string format_settings(const Inspection& inspection) {
  if (inspection.settings.empty() || is_unnamed(inspection)) return "";
  std::vector<Strings> rows = {{"setting", "value", "from"}};
  for (const Inspection::Setting& setting : inspection.settings)
    rows.push_back({setting.key, setting.value, std::string(name_of(setting.origin))});
  return format_table(rows) + "\n";
}

int64_t total_bytes(const Checkpoint& checkpoint) {
  int64_t bytes = 0;
  for (const Tensor& tensor : checkpoint.tensors) bytes += tensor.bytes();
  return bytes;
}

std::string format_parameters(int64_t count) {
  if (count < 1000) return format_grouped(count);
  return fmt::format("{} ({})", format_grouped(count), format_count(count));
}

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

}  // namespace

Inspection inspect(const Path& path, const ModelRequest& request, Notes& notes) {
  Inspection inspection{open_checkpoint(path_of_step(path, request.step), notes)};
  for (const Tensor& tensor : inspection.checkpoint.tensors) {
    if (is_weight(tensor.name)) inspection.parameters += element_count(tensor.shape);
  }
  if (inspection.checkpoint.step) inspection.steps = finished_steps(inspection.checkpoint.path);
  try {
    WeightTree tree = weight_tree(inspection.checkpoint);
    count_parameters(tree, inspection);
    if (is_peft_adapter(tree.checkpoint)) {
      describe_peft_adapter(std::move(tree), request, inspection, notes);
    } else if (tree.is_tunix) {
      inspection.layout = tree.layout;
      describe_tunix(source_of(std::move(tree), request, JoinBase::kNever, notes), inspection,
                     notes);
    } else if (tree.side == Side::kHf && is_present(tree.checkpoint.folder() / kHfConfigFile)) {
      inspection.layout = tree.layout;
      guess_from_config(tree, inspection);
    } else if (tree.side == Side::kMaxText &&
               (tree.embedding() != nullptr || has_only_lora_factors(tree))) {
      describe_maxtext(source_of(std::move(tree), request, JoinBase::kNever, notes), inspection,
                       notes);
    }
  } catch (const InputError& error) {
    if (!request.overrides.empty() || request.has_base() || request.run_config) throw;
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
      {"parameters", format_parameters(inspection.parameters)},
      {"size", fmt::format("{} in {}", format_bytes(total_bytes(checkpoint)),
                           count_of(checkpoint.tensors.size(), "tensor"))}};
  if (checkpoint.step) rows.insert(rows.begin() + 3, {"step", std::to_string(*checkpoint.step)});
  for (const auto& [coding, count] : inspection.quantized)
    rows.push_back({"quantised", fmt::format("{} in {}", count_of(count, "tensor"), coding)});
  if (!inspection.steps.empty()) rows.push_back({"steps", format_steps(inspection.steps)});
  if (!inspection.run_settings.empty()) rows.push_back({"run settings", inspection.run_settings});
  if (is_unnamed(inspection))
    rows.push_back({"settings", "none are saved, so all but the sizes would be assumed"});
  if (!inspection.base.empty()) rows.push_back({"base", inspection.base});
  if (!checkpoint.other_leaves.empty())
    rows.push_back({"text leaves", list_some(checkpoint.other_leaves)});
  std::vector<TensorInfo> weights;
  std::vector<TensorInfo> others;
  for (const Tensor& tensor : checkpoint.tensors)
    (is_weight(tensor.name) ? weights : others).push_back(tensor);
  std::string text = format_table(rows) + "\n";
  if (!weights.empty()) text += format_tensor_table(weights) + "\n";
  text += format_settings(inspection);
  if (!others.empty()) text += "These are not weights:\n" + format_tensor_table(others);
  return text.substr(0, text.find_last_not_of('\n') + 1) + "\n";
}

std::string format_inspection_json(const Inspection& inspection) {
  const Checkpoint& checkpoint = inspection.checkpoint;
  Json tensors = Json::object();
  for (const Tensor& tensor : checkpoint.tensors) {
    tensors[tensor.name] = {{"dtype", name_of(tensor.dtype)}, {"shape", tensor.shape}};
  }
  Json settings = Json::object();
  for (const Inspection::Setting& setting : inspection.settings)
    settings[setting.key] = {{"value", parse_value(setting.value, setting.key)},
                             {"origin", name_of(setting.origin)}};
  Json steps = Json::array();
  for (const auto& [number, folder] : inspection.steps) steps.push_back(number);
  return format_json({{"schema", 1},
                      {"path", checkpoint.path.string()},
                      {"format", lowercase(name_of(checkpoint.format))},
                      {"encoding", checkpoint.encoding},
                      {"layout", text_or_null(inspection.layout)},
                      {"scanned", inspection.scanned ? Json(*inspection.scanned) : Json()},
                      {"step", checkpoint.step ? Json(*checkpoint.step) : Json()},
                      {"steps", steps},
                      {"run_settings", text_or_null(inspection.run_settings)},
                      {"base", text_or_null(inspection.base)},
                      {"settings", settings},
                      {"family", text_or_null(inspection.family)},
                      {"models", inspection.models},
                      {"parameters", inspection.parameters},
                      {"bytes", total_bytes(checkpoint)},
                      {"tensors", tensors}});
}

}  // namespace tensorferry
