#include "identify/original.h"

#include <algorithm>

#include "base/json.h"
#include "model/family.h"
#include "model/hf_model.h"

namespace tensorferry {
namespace {

void restore_routing(const Routing& original, const Strings& set, Routing& routing) {
  if (!is_one_of(kRouterBiasProperty, set)) routing.bias = original.bias;
  routing.norm_topk_prob = original.norm_topk_prob;
  if (is_one_of(kRoutingProperty, set)) return;
  routing.groups = original.groups;
  routing.groups_per_token = original.groups_per_token;
  routing.group_score_top_k = original.group_score_top_k;
}

// Such as a window or a scaling. Whatever the user has set, then or now, stays as set.
void restore_what_maxtext_lacks(const Architecture& original, const Model& recorded, Model& model) {
  Overrides plain = settings_for(original, recorded.settings);
  if (!recorded.form.rope_pairs && original.rope.type == "llama3") plain.erase("rope_type");
  const Architecture nearest = model_from_settings(recorded.settings.with(plain)).architecture;
  Architecture& a = model.architecture;
  Strings set;
  for (const Difference& difference : differences(a, nearest)) set.push_back(difference.property);
  if (!is_one_of("rotary scaling", set)) {
    a.rope = {a.rope.base, original.rope.type, original.rope.scaling};
    a.window_rope = {a.window_rope.base, original.window_rope.type, original.window_rope.scaling};
  }
  if (!is_one_of("rotary base", set)) a.rope.base = original.rope.base;
  if (!is_one_of("rotary base", set) && !is_one_of("rotary base of sliding layers", set)) {
    a.window_rope.base = original.window_rope.base;
  }
  if (!is_one_of(kWindowProperty, set) && a.layers == original.layers) a.windows = original.windows;
  if (a.experts && original.experts)
    restore_routing(original.experts->routing, set, a.experts->routing);
  if (a.latent && original.latent) a.latent->epsilon = original.latent->epsilon;
  if (!is_one_of("activation", set)) a.activation = original.activation;
  if (!is_one_of("logit soft cap", set)) a.logit_cap = original.logit_cap;
  if (set.empty() && a.unsupported == nearest.unsupported) a.unsupported.clear();
  a.query_scalar = original.query_scalar;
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
  const bool is_set = identity.model.architecture.rope.type == "yarn" ||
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
  if (purpose == Purpose::kExport || purpose == Purpose::kRescan) {
    // What a run computed is what its weights have learnt, whatever the original did.
    if (!is_trained(identity.lineage)) {
      restore_what_maxtext_lacks(
          architecture, model_from_settings(settings_of(original->record.settings)), model);
    } else if (folds_query_scale(model)) {
      model.architecture.query_scalar = architecture.query_scalar;
    }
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
