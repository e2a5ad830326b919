#include "identify/original.h"

#include <algorithm>

#include "base/json.h"
#include "identify/choose_settings.h"
#include "model/family.h"
#include "model/folds.h"
#include "model/hf_model.h"

namespace tensorferry {
namespace {

void restore_routing(const Routing& original, const std::vector<Difference>& set,
                     Routing& routing) {
  if (!has_property(set, Property::kRouterBias)) routing.bias = original.bias;
  routing.norm_topk_prob = original.norm_topk_prob;
  if (has_property(set, Property::kExpertGroups)) return;
  routing.groups = original.groups;
  routing.groups_per_token = original.groups_per_token;
  routing.group_score_top_k = original.group_score_top_k;
}

void restore_layer(const Architecture& original, const std::vector<Difference>& set,
                   LayerSpec& layer) {
  if (layer.compressed() != nullptr) return;  // MaxText lacks nothing that an import accepts.
  const bool is_local = layer.window > 0;
  const Rope& rope = (is_local ? original.local_layer() : original.global_layer()).rope;
  // A proportional RoPE that the user has given another share is no scaling to restore.
  const bool has_same_share = layer.rope.partial_rotary_factor == rope.partial_rotary_factor;
  if (!has_property(set, Property::kRopeScaling) && (has_same_share || !rope.scaling.empty())) {
    layer.rope.type = rope.type;
    layer.rope.scaling = rope.scaling;
  }
  if (!has_property(set, Property::kRopeBase) &&
      !(is_local && has_property(set, Property::kLocalRopeBase)))
    layer.rope.base = rope.base;
  if (layer.experts && original.experts() != nullptr)
    restore_routing(original.experts()->routing, set, layer.experts->routing);
  if (layer.latent() != nullptr && original.latent() != nullptr)
    layer.latent()->epsilon = original.latent()->epsilon;
}

// Such as a window or a scaling. Whatever the user has set, then or now, stays as set.
void restore_what_maxtext_lacks(const Architecture& original, const Model& recorded, Model& model) {
  Overrides plain = settings_for(original, recorded.settings);
  if (!recorded.form.rope_pairs && original.global_layer().rope.type == "llama3")
    plain.erase("rope_type");
  const Architecture nearest = model_from_settings(recorded.settings.with(plain)).architecture;
  Architecture& a = model.architecture;
  const std::vector<Difference> set = differences(a, nearest);
  const bool restores_windows =
      !has_property(set, Property::kSlidingWindow) && a.depth() == original.depth();
  for (int64_t layer = 0; layer < a.depth(); ++layer) {
    if (restores_windows) a.layers[layer].window = original.layers[layer].window;
    restore_layer(original, set, a.layers[layer]);
  }
  if (!has_property(set, Property::kActivation)) a.activation = original.activation;
  if (!has_property(set, Property::kLogitSoftCap)) a.logit_cap = original.logit_cap;
  if (set.empty() && a.unsupported == nearest.unsupported) a.unsupported.clear();
  take_query_scalar(original, a);
}

// MaxText reads this setting only under YaRN, and a run logs its default like any other value.
std::optional<int64_t> context_length_of(const Identity& identity) {
  const Settings& settings = identity.model.settings;
  const std::string& value = settings.spelling(kContextKey);
  if (identity.config && settings.text("rope_type") == "yarn") {
    // An import sets it to suit the factor, which says nothing new.
    const Settings imported = settings_of(identity.lineage.original->record.settings);
    if (imported.text("rope_type") == "yarn" && imported.equals(kContextKey, value))
      return std::nullopt;
  }
  const bool is_set = identity.model.architecture.global_layer().rope.type == "yarn" ||
                      identity.expected.origin_of(kContextKey) == Origin::kArgument ||
                      !find_preset(identity.model.name()).settings().equals(kContextKey, value);
  return is_set ? std::optional(settings.positive(kContextKey)) : std::nullopt;
}

HfConfig with_context_length(const HfConfig& config, int64_t length) {
  Json json = config.json();
  (config.has("text_config") ? json["text_config"] : json)[kContextKey] = length;
  return {json, config.origin()};
}

}  // namespace

bool is_trained(const Lineage& lineage) {
  return lineage.last_run() != nullptr || (lineage.original && lineage.original->record.is_trained);
}

void apply_original(Identity& identity, Purpose purpose) {
  const std::optional<Original>& original = identity.lineage.original;
  if (original) {
    identity.config = original->config;
    identity.files = original->record.files;
  }
  identity.context_length = context_length_of(identity);
  if (!identity.config) return;

  Model& model = identity.model;
  const Architecture architecture = architecture_from_hf(*identity.config);
  // What a run computed is what its weights have learnt, whatever the original did.
  if ((purpose == Purpose::kExport || purpose == Purpose::kRescan) &&
      !is_trained(identity.lineage)) {
    restore_what_maxtext_lacks(architecture,
                               model_from_settings(settings_of(original->record.settings)), model);
  } else if (folds_query_scale(model)) {
    // No setting has it, and an update that is merged into the queries needs it too.
    take_query_scalar(architecture, model.architecture);
  }
  model.architecture.vocab = std::min(architecture.vocab, model.form.vocab_rows);
  if (identity.context_length)
    identity.config = with_context_length(*identity.config, *identity.context_length);
}

void cut_vocabulary(Identity& identity, int64_t tokens, Purpose purpose) {
  int64_t& vocab = identity.model.architecture.vocab;
  if (!identity.config || tokens >= vocab) {
    vocab = tokens;
  } else if (purpose != Purpose::kCheck) {
    fail("vocab_size={} would cut off tokens: {} has {}. Leave the setting out, or raise it.",
         tokens, identity.config->origin(), vocab);
  }
}

}  // namespace tensorferry
