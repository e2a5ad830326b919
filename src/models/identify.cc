#include "models/identify.h"

#include <algorithm>

#include "base/error.h"
#include "config/config_file.h"
#include "models/blocks.h"
#include "models/family.h"
#include "models/hf_model.h"
#include "models/observe.h"
#include "models/record.h"

namespace tensorferry {
namespace {

// Settings of one run, which say nothing about the weights and are not recorded with them.
bool is_run_key(const std::string& key) {
  return key.ends_with("_parallelism") || contains(key, "logical_axis_rules") ||
         is_one_of(key, {"dtype", "weight_dtype", "attention", "per_device_batch_size",
                         "max_target_length", "num_slices", "tokenizer_path", "num_vocab_tiling",
                         "custom_mesh_and_rule", "use_multimodal"});
}

// What would differ between the exports of two models with equal shapes.
Strings behaviour_differences(const Model& a, const Model& b) {
  Strings properties;
  if (a.architecture.family != b.architecture.family) properties.emplace_back("family");
  if (a.form.rotary_pairs != b.form.rotary_pairs) properties.emplace_back("rotary order");
  for (const Difference& difference : differences(a.architecture, b.architecture)) {
    properties.push_back(difference.property);
  }
  return properties;
}

// The first difference among presets that all fit the tree.
Strings sibling_differences(const std::vector<const Preset*>& fitting, const Overrides& given) {
  const Model first = model_from_settings(fitting[0]->settings().with(given));
  for (const Preset* preset : fitting) {
    Strings properties =
        behaviour_differences(first, model_from_settings(preset->settings().with(given)));
    if (!properties.empty()) return properties;
  }
  return {};
}

[[noreturn]] void ask_for_model(const KnownModel& closest,
                                const std::vector<const Preset*>& fitting, const Overrides& given) {
  const std::string path = closest.tree.checkpoint.path;
  if (!fitting.empty()) {
    fail("{} has the shapes of {}, which differ in {}. Say which it is with --model.", path,
         join(names_of(fitting), ", "), join(sibling_differences(fitting, given), ", "));
  }
  require_exact_tensors(closest);
  Overrides sizes = {{"logits_via_embedding", closest.model.settings.text("logits_via_embedding")}};
  for (const std::string& key : size_keys()) sizes[key] = closest.model.settings.text(key);
  const std::vector<const Preset*> relatives = fitting_presets(closest.tree, sizes);
  fail(
      "{} has the sizes of no MaxText preset. Name the model that it was trained as with --model "
      "(one of {}), and add any key=value that changed its behaviour.",
      path, join(names_of(relatives), ", "));
}

// Sizes that the user did not state come from the checkpoint, unless that makes it another preset.
Settings adopt_sizes(const WeightTree& tree, const Settings& settings, const Overrides& given,
                     Notes& notes) {
  Overrides sizes = observe_sizes(tree, settings);
  const std::string name = settings.text("model_name");
  std::erase_if(sizes, [&](const auto& entry) { return given.contains(entry.first); });
  if (sizes.empty()) return settings;
  if (const auto others = fitting_presets(tree, {}); !others.empty() && name != "default") {
    fail("{} does not have the shapes of {}, but those of {}. Correct the model's name.",
         tree.checkpoint.path.string(), name, join(names_of(others), " or "));
  }
  notes.warn(fmt::format("the checkpoint is not the size of {}. Taking {} from its shapes.", name,
                         format_overrides(sizes)));
  return settings.with(sizes);
}

void restore_routing(const Routing& original, const Strings& set, Routing& routing) {
  if (!is_one_of(kRouterBiasProperty, set)) routing.bias = original.bias;
  routing.normalises = original.normalises;
  if (is_one_of(kRoutingProperty, set)) return;
  routing.groups = original.groups;
  routing.groups_per_token = original.groups_per_token;
  routing.judges = original.judges;
}

// config.json knows what MaxText's settings cannot say: the real vocabulary, a folded query scale,
// a window or a scaling that MaxText lacks. Whatever the user has set, then or now, stays as set.
void restore_original(const Architecture& original, const Model& recorded, Model& model) {
  Overrides plain = settings_for(original, recorded.settings);
  if (!recorded.form.rotary_pairs && original.rotary.type == "llama3") plain.erase("rope_type");
  const Architecture nearest = model_from_settings(recorded.settings.with(plain)).architecture;
  Architecture& a = model.architecture;
  Strings set;
  for (const Difference& difference : differences(a, nearest)) set.push_back(difference.property);
  if (!is_one_of("rotary scaling", set)) {
    a.rotary = {a.rotary.base, original.rotary.type, original.rotary.scaling};
    a.window_rotary = {a.window_rotary.base, original.window_rotary.type,
                       original.window_rotary.scaling};
  }
  if (!is_one_of("rotary base", set)) a.rotary.base = original.rotary.base;
  if (!is_one_of("rotary base", set) && !is_one_of("rotary base of sliding layers", set)) {
    a.window_rotary.base = original.window_rotary.base;
  }
  if (!is_one_of(kWindowProperty, set) && a.layers == original.layers) a.windows = original.windows;
  if (a.experts && original.experts)
    restore_routing(original.experts->routing, set, a.experts->routing);
  if (a.latent && original.latent) a.latent->epsilon = original.latent->epsilon;
  if (!is_one_of("activation", set)) a.activation = original.activation;
  if (!is_one_of("logit soft cap", set)) a.logit_cap = original.logit_cap;
  if (set.empty() && a.unsupported == nearest.unsupported) a.unsupported.clear();
  a.query_scalar = original.query_scalar;
  a.vocab = std::min(original.vocab, model.form.vocab_rows);
}

void identify_from_record(KnownModel& known, const Record& record, const ModelRequest& request,
                          const Overrides& layout, Notes& notes) {
  const Model recorded = model_from_settings(settings_of(record.settings, {}).with(layout));
  known.model = model_from_settings(
      settings_of(record.settings, request.file).with(layout).with(request.model_settings()));
  known.config = record.config();
  known.files = record.files;
  const std::string imported_as =
      fmt::format("{} was imported as {}", known.tree.checkpoint.path.string(), recorded.name());
  if (known.model.form.rotary_pairs != recorded.form.rotary_pairs) {
    fail("{}, and rope_type would now change its rotary order. Leave that setting out.",
         imported_as);
  }
  if (!request.name().empty() && find_preset(request.name()).name != recorded.name()) {
    if (&family_of(find_preset(request.name()).settings()) != recorded.architecture.family) {
      fail("{}, which is not of the family of {}. Leave the model's name out.", imported_as,
           request.name());
    }
    notes.warn(fmt::format("{}. Its recorded settings are used, not those of {}.", imported_as,
                           request.name()));
  }
  if (known.config) restore_original(architecture_from_hf(*known.config), recorded, known.model);
}

void find_model(KnownModel& known, const ModelRequest& request, Certainty certainty, Notes& notes) {
  Overrides layout = observe_layout(known.tree);
  layout.merge(observe_parts(known.tree));
  if (const auto axis = request.overrides.find("param_scan_axis");
      axis != request.overrides.end()) {
    layout.insert(*axis);
  }
  if (const std::optional<Record> record = read_record(known.tree.checkpoint.path)) {
    identify_from_record(known, *record, request, layout, notes);
    return;
  }

  const Overrides given = request.model_settings();
  std::string name = request.name();
  if (name.empty()) {
    const std::vector<const Preset*> fitting = fitting_presets(known.tree, given);
    if (!behave_alike(fitting, given)) {
      known.model = model_from_settings(closest_settings(known.tree).with(layout));
      known.is_identified = false;
      if (certainty == Certainty::kBehaviour) ask_for_model(known, fitting, given);
      return;
    }
    name = fitting[0]->name;
    notes.say(
        fmt::format("the shapes are those of {}.{}", join(names_of(fitting), " and "),
                    fitting.size() == 1
                        ? ""
                        : " Taking the first; --model or --tokenizer gives another's stop ids."));
  }
  const Settings settings =
      settings_of({{"model_name", name}}, request.file).with(given).with(layout);
  known.model = model_from_settings(adopt_sizes(known.tree, settings, given, notes));
}

}  // namespace

std::string ModelRequest::name() const {
  std::string stated = stated_text(file, overrides, "model_name");
  // In a file, `default` is only what base.yml says.
  if (!stated.empty() && (overrides.contains("model_name") || lowercase(stated) != "default"))
    return stated;
  return overrides.contains("decoder_block") ? "default" : "";
}

std::optional<DType> ModelRequest::dtype_with(std::optional<DType> given) const {
  const auto setting = overrides.find("weight_dtype");
  if (setting == overrides.end()) return given;
  const DType dtype = parse_weight_dtype(setting->second, setting->first);
  if (given.value_or(dtype) != dtype)
    fail("--dtype {} contradicts weight_dtype={}. Give one.", name_of(*given), setting->second);
  return dtype;
}

bool ModelRequest::turns_off(const std::string& key) const {
  const Settings defaults;
  return overrides.contains(key) && defaults.equals(key, overrides.at(key));
}

Overrides ModelRequest::model_settings() const {
  Overrides given = overrides;
  std::erase_if(given, [](const auto& entry) {
    const std::string& key = entry.first;
    return key == "model_name" || !Settings::is_read(key) || is_one_of(key, layout_keys());
  });
  return given;
}

KnownModel identify_maxtext(WeightTree tree, const ModelRequest& request, Certainty certainty,
                            Notes& notes) {
  KnownModel known{std::move(tree)};
  find_model(known, request, certainty, notes);
  known.model.variant = observe_variant(known.tree);
  if (const std::string doubt = version_doubt(known.tree, known.model); !doubt.empty())
    notes.warn(doubt + ". `convert` asks which; other commands take the first.");
  return known;
}

Settings settings_of(const Overrides& named, const Overrides& file) {
  const Preset& preset = find_preset(named.at("model_name"));
  return preset.settings(file).with(named).with({{"model_name", preset.name}});
}

bool behave_alike(const std::vector<const Preset*>& fitting, const Overrides& given) {
  return !fitting.empty() && sibling_differences(fitting, given).empty();
}

Overrides differences_from_preset(const Settings& settings) {
  const Settings preset = find_preset(settings.text("model_name")).settings();
  Overrides changed = {{"model_name", settings.text("model_name")}};
  for (const std::string& key : Settings::keys()) {
    if (!is_one_of(key, layout_keys()) && !is_run_key(key) &&
        !preset.equals(key, settings.spelling(key))) {
      changed[key] = settings.spelling(key);
    }
  }
  return changed;
}

}  // namespace tensorferry
