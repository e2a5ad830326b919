#include "identify/identify_tunix.h"

#include <algorithm>

#include "base/error.h"
#include "identify/fit_settings.h"
#include "identify/observe.h"
#include "identify/original.h"
#include "model/family.h"
#include "model/hf_model.h"
#include "model/tunix_models.h"
#include "model/tunix_spelling.h"

namespace tensorferry {
namespace {

constexpr const char* kRopeBaseKey = "rope_max_timescale";

// These say how MaxText stores a model, which Tunix stores in only one way.
bool is_of_maxtext_form(const std::string& key) {
  return is_one_of(key, {"normalize_embedding_logits", "rope_type"});
}

bool has_own_record(const Lineage& lineage) {
  return lineage.original && lineage.original->origin == Origin::kRecord;
}

// MaxText's settings cannot say all that a config.json can, so they are no detour for it.
bool is_described_by_config(const ModelSource& source) {
  const Lineage& lineage = source.lineage;
  Overrides said = source.request.model_settings();
  std::erase_if(said, [](const auto& entry) {
    return is_run_key(entry.first) || entry.first.starts_with("lora.") ||
           entry.first == "use_multimodal" || entry.first == "mtp_num_layers";
  });
  return lineage.original && lineage.original->config && !is_trained(lineage) && said.empty();
}

void take_config(Identity& identity) {
  const Original& original = *identity.lineage.original;
  identity.config = original.config;
  identity.files = original.record.files;
  identity.expected = {settings_of(original.record.settings), original.origin};
  identity.model.architecture = architecture_from_hf(*identity.config);
  identity.assumed = original.record.assumed;
}

void take_settings(Identity& identity, Purpose purpose, const KnownModel* reference, Notes& notes) {
  TracedSettings& traced = identity.expected;
  traced.lay({{"use_multimodal", "false"}, {"lora.enable_lora", "false"}, {"mtp_num_layers", "0"}},
             Origin::kShapes);
  if (purpose != Purpose::kCheck) {
    if (!has_only_lora_factors(identity.tree))
      traced.lay(adopted_sizes(identity.tree, traced, notes), Origin::kShapes);
  } else if (identity.basis == Basis::kStated && !identity.lineage.has_settings()) {
    const Overrides sizes = observe_sizes(identity.tree, traced.values());
    for (const auto& [key, value] : sizes) {
      identity.discrepancies.push_back(setting_discrepancy(
          key, traced.values().text(key), value,
          fmt::format("Set {}={}, or give the model that it was trained from with --base.", key,
                      value)));
    }
    traced.lay(sizes, Origin::kShapes);
  }
  identity.model = model_from_settings(traced.values());
  apply_original(identity, Purpose::kExport);
  identity.assumed = behaviour_keys(identity.model);
  std::erase_if(identity.assumed, [&](const std::string& key) {
    return traced.origin_of(key) != Origin::kPreset && traced.origin_of(key) != Origin::kReference;
  });
  if (identity.basis == Basis::kBorrowed)
    identity.model.architecture = reference->model.architecture;
  // Only the name stays, since the rest would bring MaxText's layout with it.
  identity.model = {Settings().with({{"model_name", identity.model.name()}}),
                    identity.model.architecture};
}

// Tunix's presets have a few more or fewer rows than some published models. All are tokens to it.
void take_vocabulary(Identity& identity, Purpose purpose, Notes& notes) {
  int64_t& vocab = identity.model.architecture.vocab;
  const Tensor* embedding = identity.tree.embedding();
  const Tensor* head = identity.tree.head();
  if (embedding != nullptr && embedding->shape.size() == 2 && embedding->shape[0] > 0 &&
      (head == nullptr || (head->shape.size() == 2 && head->shape[1] == embedding->shape[0]))) {
    const int64_t rows = embedding->shape[0];
    if (rows != vocab && identity.config && purpose != Purpose::kCheck) {
      notes.warn(fmt::format(
          "{} has a vocabulary of {}, and {} one of {}. The checkpoint's is used.",
          identity.tree.checkpoint.path.string(), rows, identity.config->origin(), vocab));
    }
    vocab = rows;
  }
  identity.model.form.vocab_rows = vocab;
}

void complete_from_tunix_tensors(Identity& identity) {
  Architecture& a = identity.model.architecture;
  WeightTree& tree = identity.tree;
  identity.model.variant = {.is_tunix = true};
  a.mtp_layers = 0;
  a.vision.reset();
  for (const auto& [name, donor] : unused_tunix_tensors(a)) {
    if (const auto unused = tree.tensors.extract(name)) tree.unused.push_back(unused.mapped().name);
  }
  const auto is_of_tower = [](const auto& entry) { return is_tower(entry.first); };
  const bool has_tower = !tree.vision.empty() || std::ranges::any_of(tree.tensors, is_of_tower);
  if (!has_tower || a.family->vision == nullptr || !tunix_model(*a.family).is_gemma) return;
  if (identity.config && identity.config->has("vision_config")) {
    a.vision = read_hf_vision(*a.family, *identity.config);
  } else if (!identity.config && !a.per_layer_input) {
    a.vision = read_maxtext_vision(*a.family->vision, identity.expected.values());
  }
}

// Empty unless so much is amiss that the fault is not one tensor's.
std::string misfit_of(const Identity& identity) {
  const WeightTree& tree = identity.tree;
  const Architecture& a = identity.model.architecture;
  const Blueprint expected = expected_in(tree, weights_of(identity.model));
  const Mismatches found = find_mismatches(expected, tree);
  if (std::cmp_less(found.count(), std::max<int64_t>(2, a.depth()))) return "";
  if (!found.misshapen.empty()) {
    const Tensor& tensor = *tree.find(found.misshapen[0]);
    return fmt::format("{} is {}, where that {} has {}", tensor.name, format_shape(tensor.shape),
                       a.family->title, format_shape(expected.at(found.misshapen[0])));
  }
  return found.extra.empty()
             ? fmt::format("that {} has {}, which the checkpoint lacks", a.family->title,
                           found.missing[0])
             : fmt::format("that {} has no {}", a.family->title, tree.stored_name(found.extra[0]));
}

[[noreturn]] void refuse_base(const Identity& identity, const std::string& why) {
  fail("{} is not the model that {} was trained from: {}. Give that model as --base.",
       identity.lineage.base.string(), identity.tree.checkpoint.path.string(), why);
}

}  // namespace

bool has_tunix_adapter(const ModelSource& source) {
  return source.adapter && source.adapter->is_tunix;
}

std::string tunix_disagreement(const Architecture& a) {
  Strings parts;
  for (const Difference& difference : differences(a, as_tunix_computes(a))) {
    parts.push_back(
        fmt::format("the {} {}, not {}", difference.label(), difference.second, difference.first));
  }
  if (parts.empty()) return "";
  return fmt::format("whatever its ModelConfig says, the {} of Tunix 0.1.8 has {}",
                     tunix_model(*a.family).class_name, join(parts, ", and "));
}

void settle_tunix_behaviour(Identity& identity, const ModelRequest& request, Purpose purpose,
                            bool is_import, Notes& notes) {
  Architecture& a = identity.model.architecture;
  // A rescan keeps a MaxText base's own settings.
  const bool is_rescan = purpose == Purpose::kRescan && identity.tree.side == Side::kMaxText;
  const bool takes_tunixs = (!is_import || purpose == Purpose::kRun) && !is_rescan;
  Architecture computed = as_tunix_computes(a);
  if (request.overrides.contains(kRopeBaseKey)) {
    for (int64_t layer = 0; layer < a.depth(); ++layer)
      computed.layers[layer].rope = a.layers[layer].rope;
  }
  const std::vector<Difference> changed = differences(a, computed);
  if (changed.empty()) return;
  std::string fix = takes_tunixs ? "It is taken as Tunix computes it."
                                 : "It keeps its own settings, so Tunix's results differ from it.";
  if (takes_tunixs && (has_property(changed, Property::kRopeBase) ||
                       has_property(changed, Property::kRopeScaling))) {
    fix += fmt::format(" For the original RoPE, pass {}={:.0f}.", kRopeBaseKey,
                       a.global_layer().rope.base);
  }
  const std::string text = tunix_disagreement(a);
  if (purpose == Purpose::kCheck) {
    identity.discrepancies.push_back({Discrepancy::Kind::kTunixDiffers, text, fix});
  } else if (takes_tunixs || is_rescan) {
    notes.warn(fmt::format("{}. {}", text, fix));
  }
  if (!takes_tunixs) return;
  a = std::move(computed);
  identity.differs_from_config = identity.config.has_value();
}

Identity identify_tunix(ModelSource source, Purpose purpose, Notes& notes,
                        const KnownModel* reference) {
  // The two layouts differ in constants that depend on the model, so sizes are never enough.
  if (purpose == Purpose::kRescan) purpose = Purpose::kExport;
  const bool has_config = is_described_by_config(source);
  const bool is_said = source.lineage.has_settings() || !source.request.name().empty();
  const bool is_adapter = has_only_lora_factors(source.tree);
  if (purpose == Purpose::kCheck &&
      (is_adapter || (!is_said && source.tree.embedding() == nullptr)))
    return {{std::move(source.tree)}, Basis::kNone};
  ExpectedSettings expected;
  if (!has_config) expected = expected_settings(source, purpose, notes, reference);
  Identity identity{{std::move(source.tree)},
                    expected.basis,
                    std::move(source.lineage),
                    std::move(expected.traced)};
  identity.is_identified = identity.basis != Basis::kShapes;
  if (has_config) {
    take_config(identity);
  } else {
    take_settings(identity, purpose, reference, notes);
  }
  std::erase_if(identity.assumed, is_of_maxtext_form);
  const Architecture& a = identity.model.architecture;
  const bool has_base = !identity.lineage.base.empty() && !has_own_record(identity.lineage);
  if (find_tunix_model(*a.family) == nullptr) {
    if (identity.basis == Basis::kShapes) return {{std::move(identity.tree)}, Basis::kNone};
    if (has_base) refuse_base(identity, "tunix.models has no " + a.family->title);
  }
  take_vocabulary(identity, purpose, notes);
  complete_from_tunix_tensors(identity);
  if (const std::string misfit = is_adapter ? "" : misfit_of(identity); !misfit.empty()) {
    if (has_base) refuse_base(identity, misfit);
    if (identity.basis == Basis::kShapes) return {{std::move(identity.tree)}, Basis::kNone};
  }
  if (purpose != Purpose::kCheck && !a.unsupported.empty())
    fail("Tunix's {} has no {}. Check --base and the key=value settings.", a.family->title,
         join(a.unsupported, " or "));
  const bool is_import = has_own_record(identity.lineage) && !has_tunix_adapter(source);
  if (identity.is_identified)
    settle_tunix_behaviour(identity, source.request, purpose, is_import, notes);
  return identity;
}

}  // namespace tensorferry
