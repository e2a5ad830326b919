#include <cmath>

#include "base/error.h"
#include "formats/read_box.h"
#include "identify/choose_settings.h"
#include "kernels/statistics.h"
#include "model/blocks/blocks.h"
#include "model/family.h"
#include "validate/checks.h"
#include "validate/config/model_files.h"

namespace tensorferry {
namespace {

// The names of a property in MaxText's settings and in config.json.
std::pair<std::string, std::string> spellings(const std::string& property) {
  static const std::map<std::string, std::pair<std::string, std::string>> names = {
      {"hidden size", {"base_emb_dim", "hidden_size"}},
      {"layer count", {"base_num_decoder_layers", "num_hidden_layers"}},
      {"query head count", {"base_num_query_heads", "num_attention_heads"}},
      {"KV head count", {"base_num_kv_heads", "num_key_value_heads"}},
      {"head size", {"head_dim", "head_dim"}},
      {"MLP size", {"base_mlp_dim", "intermediate_size"}},
      {"tied head", {"logits_via_embedding", "tie_word_embeddings"}},
      {"activation", {"mlp_activations", "hidden_act"}},
      {"norm epsilon", {"normalization_layer_epsilon", "rms_norm_eps"}},
      {kQueryScalarProperty, {"model_name", "query_pre_attn_scalar"}},
      {"attention soft cap", {"attn_logits_soft_cap", "attn_logit_softcapping"}},
      {"logit soft cap", {"final_logits_soft_cap", "final_logit_softcapping"}},
      {kWindowProperty, {"sliding_window_size", "sliding_window"}},
      {"rotary base", {"rope_max_timescale", "rope_theta"}},
      {"rotary scaling", {"rope_type and its factors", "rope_scaling"}},
      {"rotary base of sliding layers", {"local_rope_max_timescale", "rope_local_base_freq"}},
      {kWindowScalingProperty, {"rope_type and its factors", "rope_parameters"}},
      {"rotated share of a head", {"partial_rotary_factor", "partial_rotary_factor"}},
      {"latent rotary order", {"rope_interleave", "rope_interleave"}},
      {kLatentEpsilonProperty, {"normalization_layer_epsilon", "rms_norm_eps"}},
      {"linear attention heads",
       {"gdn_num_key_heads and gdn_num_value_heads",
        "linear_num_key_heads and linear_num_value_heads"}},
      {"linear attention head sizes",
       {"gdn_key_head_dim and gdn_value_head_dim",
        "linear_key_head_dim and linear_value_head_dim"}},
      {"expert count", {"num_experts", "num_experts, num_local_experts or n_routed_experts"}},
      {"experts per token", {"num_experts_per_tok", "num_experts_per_tok"}},
      {"expert size", {"base_moe_mlp_dim", "moe_intermediate_size"}},
      {"shared expert count", {"shared_experts", "n_shared_experts"}},
      {"dense layer count", {"first_num_dense_layers", "first_k_dense_replace"}},
      {"expert activation limit", {"mlp_activations_limit", "swiglu_limit"}},
      {"router scoring", {"routed_score_func", "scoring_func"}},
      {"router normalisation", {"norm_topk_prob", "norm_topk_prob"}},
      {"router scaling", {"routed_scaling_factor", "routed_scaling_factor"}},
      {kRouterBiasProperty, {"routed_bias and model_name", "topk_method"}},
      {kRoutingProperty, {"n_routing_groups and topk_routing_group", "n_group and topk_group"}}};
  const auto found = names.find(property);
  return found == names.end() ? std::pair<std::string, std::string>("the setting", "the member")
                              : found->second;
}

// With the subject's value first.
std::vector<Difference> differences_of(const Subject& subject, const Subject& reference) {
  const bool subject_is_hf = subject.tree().side == Side::kHf;
  if (subject.tree().side == reference.tree().side) {
    Architecture theirs = reference.architecture();
    theirs.vocab = subject.architecture().vocab;
    return differences(subject.architecture(), theirs);
  }
  Model maxtext = (subject_is_hf ? reference : subject).known.model;
  maxtext.architecture.unsupported.clear();
  std::vector<Difference> found =
      lost_behaviour((subject_is_hf ? subject : reference).architecture(), maxtext);
  for (Difference& difference : found) {
    if (!subject_is_hf) std::swap(difference.first, difference.second);
  }
  return found;
}

void compare_architectures(const Subject& subject, const Subject& reference, CheckResult& result) {
  const bool is_hf = subject.tree().side == Side::kHf;
  const bool across = subject.tree().side != reference.tree().side;
  const Architecture& maxtext = (is_hf ? reference : subject).architecture();
  for (const Difference& difference : differences_of(subject, reference)) {
    // That follows from the head size, unless the family sets it apart.
    if (difference.property == kQueryScalarProperty &&
        subject.architecture().head_dim != reference.architecture().head_dim)
      continue;
    auto [setting, member] = spellings(difference.property);
    if (difference.property == kQueryScalarProperty && maxtext.latent) {
      setting = "mscale";
      member = "mscale_all_dim";
    }
    const std::string& key = is_hf ? member : setting;
    Finding& finding = result.error(
        "config-mismatch",
        fmt::format("the {} ({}) is {}, but {} in the reference ({})", difference.property, key,
                    difference.first, difference.second,
                    reference.tree().side == Side::kHf ? member : setting),
        fmt::format("Correct {} in {}.", key, is_hf ? "config.json" : "MaxText's arguments"));
    finding.facts = {{"property", difference.property},
                     {"actual", difference.first},
                     {"expected", difference.second}};
    // The weights are not at fault for these.
    if (std::string known = maxtext.family->disagreement(difference.property);
        across && !known.empty()) {
      finding.severity = Severity::kWarning;
      finding.fix = std::move(known);
    }
  }
  const std::string text = version_disagreement((is_hf ? reference : subject).known.model);
  if (across && !text.empty()) {
    result.warning("config-mismatch", text,
                   "Run it with MaxText 0.2.7, or with model_name=deepseek3-671b at these sizes.");
  }
}

// The root mean square of the final norm's weights. Nothing if they cannot be read.
std::optional<double> final_norm_size(const Subject& side) {
  const Tensor* norm =
      side.tree().find(side.tree().side == Side::kHf ? "model.norm.weight" : kMaxTextFinalNorm);
  if (norm == nullptr || !is_float(norm->dtype) || norm->shape != Shape{side.architecture().embed})
    return std::nullopt;
  std::vector<std::byte> data(norm->bytes());
  try {
    Notes said_by_the_shapes_check;
    read_box(*norm, Box::whole(norm->shape), data.data(), 1, said_by_the_shapes_check);
  } catch (const DamageError&) {
    return std::nullopt;
  }
  Statistics stats;
  stats.add(data.data(), norm->dtype, norm->shape[0]);
  return stats.rms();
}

// An export folds this factor into the final norm, but nothing folds it on the way in. Either side
// may be the original, so only the norms can tell.
void compare_logit_scale(const Subject& subject, const Subject& reference, CheckResult& result) {
  const bool scales = subject.known.model.form.scales_logits;
  if (subject.architecture().family->scales_embedding() ||
      scales == reference.known.model.form.scales_logits) {
    return;
  }
  const std::optional<double> divided = final_norm_size(scales ? subject : reference);
  const std::optional<double> undivided = final_norm_size(scales ? reference : subject);
  if (divided && undivided) {
    // Training changes a norm far less than this factor does.
    const double power = std::log(*divided / *undivided) / std::log(subject.architecture().embed);
    if (std::abs(power - 0.5) < 0.125) return;
  }
  result.error(
      "config-mismatch",
      fmt::format("the tied logits are {}divided by the root of the hidden size "
                  "(normalize_embedding_logits), unlike the reference's, and the final "
                  "norm does not make up for it",
                  scales ? "" : "not "),
      subject.tree().side == Side::kHf
          ? "If the reference was trained with normalize_embedding_logits=false, pass that. "
            "Otherwise export it again with normalize_embedding_logits=true."
          : fmt::format("Set normalize_embedding_logits={}.", !scales));
}

}  // namespace

CheckResult check_config(const Subject& subject, const Subject& reference) {
  for (const Subject* side : {&subject, &reference}) {
    if (side->basis != Basis::kStated) {
      return CheckResult::skip(fmt::format("{} does not say which model it is; pass --model",
                                           side->tree().checkpoint.path.string()));
    }
  }
  if (const Family& family = *subject.architecture().family; !family.converts())
    return CheckResult::skip(
        fmt::format("only the shapes of {} are known, not its behaviour", family.names().title));
  CheckResult result;
  compare_architectures(subject, reference, result);
  compare_logit_scale(subject, reference, result);
  const Strings uncompared = compare_model_files(subject, reference, result);
  for (const Subject* side : {&subject, &reference}) {
    const bool is_subject = side == &subject;
    for (const std::string& feature : side->architecture().unsupported) {
      if (is_one_of(feature, (is_subject ? reference : subject).architecture().unsupported))
        continue;
      result.error(
          "config-mismatch",
          fmt::format("only the {} has {}", is_subject ? "checkpoint" : "reference", feature),
          "Set it on both sides, or on neither.");
    }
  }
  result.facts = {{"not_compared", uncompared}};
  result.summary = uncompared.empty() ? "settings, stop ids, tokenizer and chat template"
                                      : "not compared: " + join(uncompared, ", ");
  return result;
}

}  // namespace tensorferry
