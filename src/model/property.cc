#include "model/property.h"

#include <algorithm>

#include "base/error.h"
#include "base/shape.h"

namespace tensorferry {
namespace {

// Nothing where the property does not apply, and is then not compared.
using Shown = std::optional<std::string>;
using A = const Architecture&;

// Floats are compared as printed, at about the precision that either framework computes in.
std::string show(double value) { return fmt::format("{:.7g}", value); }
std::string show(int64_t value) { return std::to_string(value); }
std::string show(bool value) { return value ? "yes" : "no"; }
std::string show_cap(double value) { return value == 0 ? "none" : show(value); }

std::string show(RouterBias bias) {
  constexpr const char* kUses[] = {"none", "added to the logits", "used only to choose experts",
                                   "used to choose and to weigh experts"};
  return kUses[static_cast<size_t>(bias)];
}

std::string show(QkNorm norm) {
  if (norm == QkNorm::kWithoutScale) return "without a scale";
  return norm == QkNorm::kAcrossHeads ? "across heads" : show(norm == QkNorm::kPerHead);
}

std::string show(ValueNorm norm) {
  return norm == ValueNorm::kWithoutScale ? "without a scale" : show(norm == ValueNorm::kWithScale);
}

std::string show_scaling(const Rope& rope) {
  if (rope.type == "default") return "none";
  Strings parameters;
  for (const auto& [name, value] : rope.scaling) parameters.push_back(name + " " + show(value));
  return rope.type + (parameters.empty() ? "" : fmt::format(" ({})", join(parameters, ", ")));
}

std::string show_windows(A a) {
  Strings full;
  for (int64_t layer = 0; layer < a.depth(); ++layer) {
    if (a.layers[layer].window == 0) full.push_back(std::to_string(layer));
  }
  if (full.size() == a.layers.size()) return "none";
  return show(a.widest_window()) +
         (full.empty() ? "" : fmt::format(" (full attention in layers {})", join(full, ",")));
}

std::string show_groups(const Routing& routing) {
  if (routing.groups <= 1 || routing.groups_per_token == routing.groups) return "none";
  return fmt::format("{} of {}{}", routing.groups_per_token, routing.groups,
                     routing.group_score_top_k == 1 ? ", by their best expert" : "");
}

// So that a model with one size for all layers has one difference, and not two.
std::string show_global(A a, int64_t Heads::*size) {
  const int64_t global = a.global_layer().heads().*size;
  return global == a.local_layer().heads().*size ? "that of the other layers" : show(global);
}

std::string show_widest_mlp(A a) {
  int64_t widest = a.mlp();
  for (const LayerSpec& layer : a.layers) widest = std::max(widest, layer.mlp);
  return widest == a.mlp() ? "that of the first" : show(widest);
}

std::string show_per_layer_input(A a) {
  if (!a.per_layer_input) return "none";
  return fmt::format("{} for each of {} tokens", a.per_layer_input->size, a.per_layer_input->vocab);
}

// Chunked layers have the model's one RoPE.
Shown if_sliding(A a, const std::string& value) {
  return a.widest_window() > 0 && !a.local_layer().is_chunked ? Shown(value) : std::nullopt;
}

std::string show_layers(A a, bool (*has_it)(const LayerSpec&)) {
  Strings numbers;
  for (int64_t layer = 0; layer < a.depth(); ++layer) {
    if (has_it(a.layers[layer])) numbers.push_back(std::to_string(layer));
  }
  return numbers.empty() ? "none" : join(numbers, ",");
}

// Only where the count of dense layers does not say it all.
std::string show_moe_layers(A a) {
  const auto has_experts = [](const LayerSpec& layer) { return layer.experts.has_value(); };
  return std::all_of(a.layers.begin() + a.leading_dense_layers(), a.layers.end(), has_experts)
             ? "all after the dense ones"
             : show_layers(a, has_experts);
}

Shown show_compress_ratios(A a) {
  Shape ratios;
  for (const LayerSpec& layer : a.layers) {
    if (layer.compressed() == nullptr) return std::nullopt;
    ratios.push_back(layer.compressed()->compress_ratio);
  }
  return format_shape(ratios);
}

Shown show_compressed_rope(A a) {
  for (const LayerSpec& layer : a.layers) {
    if (layer.compressed() != nullptr && layer.compressed()->compress_ratio > 0)
      return fmt::format("base {}, scaling {}", show(layer.rope.base), show_scaling(layer.rope));
  }
  return std::nullopt;
}

// So that one order for a whole layer makes one difference, and not two.
Shown show_indexer_rope_order(A a) {
  if (a.indexer() == nullptr || a.latent() == nullptr) return std::nullopt;
  return a.indexer()->rope_interleave == a.latent()->rope_interleave ? "that of the attention"
                                                                     : "unlike the attention's";
}

std::string show_hyper_connections(A a) {
  const auto& hyper = a.hyper_connections;
  if (!hyper) return "none";
  if (hyper->low_rank > 0)
    return fmt::format("{} streams (rank {})", hyper->streams, hyper->low_rank);
  return fmt::format("{} streams ({} Sinkhorn iterations, epsilon {}, magnitude {})",
                     hyper->streams, hyper->sinkhorn_iterations, show(hyper->epsilon),
                     show(hyper->magnitude));
}

std::string show_ngram_embedding(A a) {
  const auto& own = a.ngram_embedding;
  if (!own) return "none";
  return fmt::format(
      "in layer {}, of {} with {} taps ({} heads for up to {} tokens, rows from {} in multiples of "
      "{}, seed {}, end token {})",
      own->layer, own->embed, own->conv_kernel_size, own->heads_per_ngram, own->ngram_size,
      own->vocab_size_base, own->rows_multiple, own->seed, own->eos_token_id);
}

std::string show_temperature(A a) {
  for (const LayerSpec& layer : a.layers) {
    if (const auto& tuning = layer.temperature)
      return fmt::format("{} for each {} positions", show(tuning->scale), tuning->floor_scale);
  }
  return "none";
}

template <typename Part>
Part or_empty(const Part* part) {
  return part != nullptr ? *part : Part{};
}

GroupedAttention grouped_of(A a) { return or_empty(a.global_layer().grouped()); }
LatentAttention latent_of(A a) { return or_empty(a.latent()); }
LinearAttention linear_of(A a) { return or_empty(a.linear()); }
Indexer indexer_of(A a) { return or_empty(a.indexer()); }
Experts experts_of(A a) { return or_empty(a.experts()); }

struct PropertyRow {
  Property property;
  PropertyNames names;
  Shown (*value)(A);
};

// In the order of the enumeration, which is also that of the findings.
constexpr PropertyRow kProperties[] = {
    {Property::kHiddenSize,
     {"hidden size", "base_emb_dim", "hidden_size"},
     [](A a) -> Shown { return show(a.embed); }},
    {Property::kLayerCount,
     {"layer count", "base_num_decoder_layers", "num_hidden_layers"},
     [](A a) -> Shown { return show(a.depth()); }},
    {Property::kQueryHeads,
     {"query head count", "base_num_query_heads", "num_attention_heads"},
     [](A a) -> Shown { return show(a.local_layer().heads().query_heads); }},
    {Property::kKvHeads,
     {"KV head count", "base_num_kv_heads", "num_key_value_heads"},
     [](A a) -> Shown { return show(a.local_layer().heads().kv_heads); }},
    {Property::kHeadDim,
     {"head size", "head_dim", "head_dim"},
     [](A a) -> Shown { return show(a.local_layer().heads().head_dim); }},
    {Property::kGlobalKvHeads,
     {"KV head count of global layers", "global_num_kv_heads",
      "num_global_key_value_heads or per_layer_config"},
     [](A a) -> Shown { return show_global(a, &Heads::kv_heads); }},
    {Property::kGlobalHeadDim,
     {"head size of global layers", "global_head_dim", "global_head_dim or per_layer_config"},
     [](A a) -> Shown { return show_global(a, &Heads::head_dim); }},
    {Property::kMlpSize,
     {"MLP size", "base_mlp_dim", "intermediate_size"},
     [](A a) -> Shown { return show(a.mlp()); }},
    {Property::kWidestMlp,
     {"size of the widest MLP", "use_double_wide_mlp", "use_double_wide_mlp"},
     [](A a) -> Shown { return show_widest_mlp(a); }},
    {Property::kVocabSize,
     {"vocabulary size", "vocab_size", "vocab_size"},
     [](A a) -> Shown { return show(a.vocab); }},
    {Property::kTiedHead,
     {"tied head", "logits_via_embedding", "tie_word_embeddings"},
     [](A a) -> Shown { return show(a.tied); }},
    {Property::kAttentionBias,
     {"attention bias", "attention_bias", "attention_bias"},
     [](A a) -> Shown { return show(grouped_of(a).qkv_bias); }},
    {Property::kAttentionSinks,
     {"attention sinks", "attention_sink", "model_type"},
     [](A a) -> Shown { return show(grouped_of(a).sinks); }},
    {Property::kQkNorm,
     {"query and key norm", "use_qk_norm", "model_type"},
     [](A a) -> Shown { return show(or_empty(a.local_layer().grouped()).qk_norm); }},
    {Property::kValueNorm,
     {"value norm", "v_norm_with_scale", "model_type"},
     [](A a) -> Shown { return show(grouped_of(a).value_norm); }},
    {Property::kKeysAsValues,
     {"use of keys as values", "share_kv_projections", "attention_k_eq_v"},
     [](A a) -> Shown { return show(grouped_of(a).k_eq_v); }},
    {Property::kKvSharedLayers,
     {"count of layers that share keys and values", "num_kv_shared_layers", "num_kv_shared_layers"},
     [](A a) -> Shown { return show(a.kv_shared_layers()); }},
    {Property::kPostAttentionNorm,
     {"norm after attention", "use_post_attn_norm", "model_type"},
     [](A a) -> Shown { return show(a.layers[0].norms.after_attention); }},
    {Property::kPostMlpNorm,
     {"norm after the MLP", "use_post_ffw_norm", "model_type"},
     [](A a) -> Shown { return show(a.layers[0].norms.after_mlp); }},
    {Property::kActivation,
     {"activation", "mlp_activations", "hidden_act"},
     [](A a) -> Shown { return a.activation; }},
    {Property::kNormEpsilon,
     {"norm epsilon", "normalization_layer_epsilon", "rms_norm_eps"},
     [](A a) -> Shown { return show(a.epsilon); }},
    {Property::kQueryScalar,
     {"query scalar", "model_name", "query_pre_attn_scalar"},
     [](A a) -> Shown { return show(a.global_layer().query_scalar); }},
    {Property::kAttentionSoftCap,
     {"attention soft cap", "attn_logits_soft_cap", "attn_logit_softcapping"},
     [](A a) -> Shown { return show_cap(a.global_layer().attention_cap); }},
    {Property::kLogitSoftCap,
     {"logit soft cap", "final_logits_soft_cap", "final_logit_softcapping"},
     [](A a) -> Shown { return show_cap(a.logit_cap); }},
    {Property::kSlidingWindow,
     {"sliding window", "sliding_window_size", "sliding_window"},
     [](A a) -> Shown { return show_windows(a); }},
    {Property::kRopeBase,
     {"RoPE base", "rope_max_timescale", "rope_theta", "rotary base"},
     [](A a) -> Shown { return show(a.global_layer().rope.base); }},
    {Property::kRopeScaling,
     {"RoPE scaling", "rope_type and its factors", "rope_scaling", "rotary scaling"},
     [](A a) -> Shown { return show_scaling(a.global_layer().rope); }},
    {Property::kPartialRotaryFactor,
     {"rotated share of a head", "partial_rotary_factor", "partial_rotary_factor"},
     [](A a) -> Shown { return show(a.global_layer().rope.partial_rotary_factor); }},
    {Property::kLinearHeads,
     {"linear attention heads", "gdn_num_key_heads and gdn_num_value_heads",
      "linear_num_key_heads and linear_num_value_heads"},
     [](A a) -> Shown {
       return format_shape({linear_of(a).key_heads, linear_of(a).value_heads});
     }},
    {Property::kLinearHeadDims,
     {"linear attention head sizes", "gdn_key_head_dim and gdn_value_head_dim",
      "linear_key_head_dim and linear_value_head_dim"},
     [](A a) -> Shown {
       return format_shape({linear_of(a).key_dim, linear_of(a).value_dim});
     }},
    {Property::kConvKernelDim,
     {"convolution width", "gdn_conv_kernel_dim", "linear_conv_kernel_dim"},
     [](A a) -> Shown { return show(linear_of(a).conv_kernel_dim); }},
    {Property::kFullAttentionInterval,
     {"full attention interval", "inhomogeneous_layer_cycle_interval", "layer_types"},
     [](A a) -> Shown { return show(a.linear() != nullptr ? a.cycle : 1); }},
    {Property::kLatentRopeOrder,
     {"RoPE order of latent attention", "rope_interleave", "rope_interleave",
      "latent rotary order"},
     [](A a) -> Shown { return latent_of(a).rope_interleave ? "pairs" : "halves"; }},
    {Property::kLatentEpsilon,
     {"epsilon of the latent norms", "normalization_layer_epsilon", "rms_norm_eps"},
     [](A a) -> Shown { return show(latent_of(a).epsilon); }},
    {Property::kLatentRanks,
     {"latent ranks", "q_lora_rank and kv_lora_rank", "q_lora_rank and kv_lora_rank"},
     [](A a) -> Shown {
       return format_shape({latent_of(a).q_lora_rank, latent_of(a).kv_lora_rank});
     }},
    {Property::kLatentHeadDims,
     {"latent head sizes", "qk_nope_head_dim, qk_rope_head_dim and v_head_dim",
      "qk_nope_head_dim, qk_rope_head_dim and v_head_dim"},
     [](A a) -> Shown {
       return format_shape(
           {latent_of(a).qk_nope_head_dim, latent_of(a).qk_rope_head_dim, latent_of(a).v_head_dim});
     }},
    {Property::kIndexerSizes,
     {"indexer's head count and size", "use_indexer, indexer_n_heads and indexer_head_dim",
      "index_n_heads and index_head_dim"},
     [](A a) -> Shown {
       return format_shape({indexer_of(a).heads, indexer_of(a).head_dim});
     }},
    {Property::kIndexerTopK,
     {"indexer's top-k", "indexer_topk", "index_topk"},
     [](A a) -> Shown {
       const Indexer own = indexer_of(a);
       return show(own.top_k) +
              (own.block_size > 1 ? fmt::format(" blocks of {}", own.block_size) : "");
     }},
    {Property::kIndexerSharing,
     {"list of layers that share an indexer", "use_index_share and index_share_pattern",
      "indexer_types"},
     [](A a) -> Shown {
       return show_layers(
           a, [](const LayerSpec& layer) { return layer.indexer && layer.indexer->shared_layer; });
     }},
    {Property::kIndexerRopeOrder,
     {"indexer's RoPE order", "indexer_rope_interleave", "model_type"},
     show_indexer_rope_order},
    {Property::kIndexerEpsilon,
     {"epsilon of the indexer's norm", "decoder_block", "rms_norm_eps"},
     [](A a) -> Shown { return show(indexer_of(a).epsilon); }},
    {Property::kCompressedSizes,
     {"list of compressed attention's sizes",
      "qk_rope_head_dim, q_lora_rank, o_groups and o_lora_rank",
      "qk_rope_head_dim, q_lora_rank, o_groups and o_lora_rank"},
     [](A a) -> Shown {
       const CompressedAttention own = or_empty(a.layers[0].compressed());
       return format_shape({own.qk_rope_head_dim, own.q_lora_rank, own.o_groups, own.o_lora_rank});
     }},
    {Property::kCompressRatios,
     {"list of compress ratios", "compress_ratios", "layer_types and compress_rates"},
     show_compress_ratios},
    {Property::kCompressedRope,
     {"RoPE of compressed layers", "compressed_rope_max_timescale, rope_type and its factors",
      "compress_rope_theta and rope_scaling"},
     show_compressed_rope},
    {Property::kHyperConnections,
     {"form of the hyper-connections", "mhc_expansion_rate and sinkhorn_iterations",
      "the hc_* members"},
     [](A a) -> Shown { return show_hyper_connections(a); }},
    {Property::kNgramEmbedding,
     {"n-gram embedding", "use_ple_layer and the ple_* and ngram settings",
      "the ple_* and ngram members"},
     [](A a) -> Shown { return show_ngram_embedding(a); }},
    {Property::kAttentionResiduals,
     {"block size of attention residuals", "attn_res_block_size", "attn_res_block_size"},
     [](A a) -> Shown { return show(a.attn_res_block_size); }},
    {Property::kLinearGates,
     {"gating of linear attention", "gdn_output_gate_activation or kda_gate_lower_bound",
      "output_gate_type or gate_lower_bound"},
     [](A a) -> Shown {
       return fmt::format("{} with a lower bound of {}",
                          linear_of(a).has_sigmoid_gate ? "sigmoid" : "silu",
                          show_cap(linear_of(a).gate_lower_bound));
     }},
    {Property::kFullAttentionLayers,
     {"list of layers with full attention", "full_attn_layers",
      "full_attn_layers in linear_attn_config"},
     [](A a) -> Shown {
       if (!linear_of(a).decays_by_channel) return std::nullopt;
       return show_layers(a, [](const LayerSpec& layer) { return layer.linear() == nullptr; });
     }},
    {Property::kExpertLatent,
     {"size that the experts work in", "routed_expert_hidden_size", "routed_expert_hidden_size"},
     [](A a) -> Shown { return show(experts_of(a).latent); }},
    {Property::kNopeLayers,
     {"list of layers without RoPE", "nope_layer_interval", "no_rope_layers"},
     [](A a) -> Shown {
       return show_layers(a, [](const LayerSpec& layer) { return !layer.has_rope; });
     }},
    {Property::kTemperatureTuning,
     {"attention temperature", "temperature_tuning",
      "attn_temperature_tuning, attn_scale and floor_scale"},
     [](A a) -> Shown { return show_temperature(a); }},
    {Property::kMultipliers,
     {"set of multipliers", "model_name",
      "embedding_multiplier, residual_multiplier and logits_scaling"},
     [](A a) -> Shown {
       const Multipliers& own = a.multipliers;
       return fmt::format("{}, {} and {}", show(own.embedding), show(own.residual),
                          show(own.logits_scaling));
     }},
    {Property::kExpertCount,
     {"expert count", "num_experts", "num_experts, num_local_experts or n_routed_experts"},
     [](A a) -> Shown { return show(experts_of(a).count); }},
    {Property::kExpertsPerToken,
     {"experts per token", "num_experts_per_tok", "num_experts_per_tok"},
     [](A a) -> Shown { return show(experts_of(a).per_token); }},
    {Property::kExpertSize,
     {"expert size", "base_moe_mlp_dim", "moe_intermediate_size"},
     [](A a) -> Shown { return show(experts_of(a).mlp); }},
    {Property::kSharedExperts,
     {"shared expert count", "shared_experts", "n_shared_experts"},
     [](A a) -> Shown { return show(experts_of(a).shared); }},
    {Property::kDenseLayers,
     {"dense layer count", "first_num_dense_layers", "first_k_dense_replace"},
     [](A a) -> Shown { return show(a.experts() != nullptr ? a.leading_dense_layers() : 0); }},
    {Property::kMoeLayers,
     {"list of layers with experts", "interleave_moe_layer_step", "moe_layers or mlp_layer_types"},
     [](A a) -> Shown { return show_moe_layers(a); }},
    {Property::kHashLayers,
     {"list of layers that route by hash", "first_num_hash_layers",
      "mlp_layer_types or num_hash_layers"},
     [](A a) -> Shown {
       return show_layers(a, [](const LayerSpec& layer) {
         return layer.experts && layer.experts->routing.by_hash;
       });
     }},
    {Property::kExpertBiases,
     {"expert biases", "mlp_bias", "model_type"},
     [](A a) -> Shown { return show(experts_of(a).biases); }},
    {Property::kExpertLimit,
     {"expert activation limit", "mlp_activations_limit", "swiglu_limit"},
     [](A a) -> Shown { return show_cap(experts_of(a).limit); }},
    {Property::kRouterScoring,
     {"router scoring", "routed_score_func", "scoring_func"},
     [](A a) -> Shown { return experts_of(a).routing.scoring; }},
    {Property::kNormTopkProb,
     {"router normalisation", "norm_topk_prob", "norm_topk_prob"},
     [](A a) -> Shown { return experts_of(a).routing.norm_topk_prob ? "on" : "off"; }},
    {Property::kRouterScaling,
     {"router scaling", "routed_scaling_factor", "routed_scaling_factor"},
     [](A a) -> Shown { return show(experts_of(a).routing.scaling); }},
    {Property::kRouterBias,
     {"router bias", "routed_bias and model_name", "topk_method"},
     [](A a) -> Shown { return show(experts_of(a).routing.bias); }},
    {Property::kExpertGroups,
     {"expert groups", "n_routing_groups and topk_routing_group", "n_group and topk_group"},
     [](A a) -> Shown { return show_groups(experts_of(a).routing); }},
    {Property::kPerLayerInput,
     {"per-layer input", "hidden_size_per_layer_input and vocab_size_per_layer_input",
      "hidden_size_per_layer_input and vocab_size_per_layer_input"},
     [](A a) -> Shown { return show_per_layer_input(a); }},
    {Property::kLocalRopeBase,
     {"RoPE base of sliding layers", "local_rope_max_timescale", "rope_local_base_freq",
      "rotary base of sliding layers"},
     [](A a) -> Shown { return if_sliding(a, show(a.local_layer().rope.base)); }},
    {Property::kLocalRopeScaling,
     {"RoPE scaling of sliding layers", "rope_type and its factors", "rope_parameters",
      "rotary scaling of sliding layers"},
     [](A a) -> Shown { return if_sliding(a, show_scaling(a.local_layer().rope)); }},
    {Property::kLocalPartialRotaryFactor,
     {"rotated share of a head in sliding layers", "local_rope_proportion", "rope_parameters"},
     [](A a) -> Shown { return if_sliding(a, show(a.local_layer().rope.partial_rotary_factor)); }},
    {Property::kMropeSection,
     {"mRoPE section", "mrope_section", "mrope_section in rope_parameters"},
     [](A a) -> Shown { return a.vision ? Shown(format_shape(a.mrope_section)) : std::nullopt; }},
    {Property::kBidirectionalImages,
     {"attention within an image", "decoder_block", "use_bidirectional_attention"},
     [](A a) -> Shown {
       if (!a.vision) return std::nullopt;
       return a.has_bidirectional_images ? "bidirectional" : "causal";
     }},
    {Property::kVisionEpsilon,
     {"norm epsilon of the vision tower", "normalization_layer_epsilon", "vision_config"},
     [](A a) -> Shown { return a.vision ? Shown(show(a.vision->epsilon)) : std::nullopt; }},
    {Property::kVisionTower,
     {"vision tower", "the *_for_vit settings", "vision_config"},
     [](A a) -> Shown { return a.vision ? Shown(describe_sizes(*a.vision)) : std::nullopt; }},
};

constexpr bool is_in_enumeration_order() {
  size_t number = 0;
  for (const PropertyRow& row : kProperties) {
    if (static_cast<size_t>(row.property) != number++) return false;
  }
  return number == static_cast<size_t>(Property::kVisionTower) + 1;
}
static_assert(is_in_enumeration_order());

}  // namespace

const PropertyNames& names_of(Property property) {
  return kProperties[static_cast<size_t>(property)].names;
}

std::vector<Difference> differences(const Architecture& first, const Architecture& second) {
  std::vector<Difference> all;
  for (const PropertyRow& row : kProperties) {
    const Shown ours = row.value(first);
    const Shown theirs = row.value(second);
    if (ours && theirs && ours != theirs) all.push_back({row.property, *ours, *theirs});
  }
  return all;
}

bool has_property(const std::vector<Difference>& differences, Property property) {
  return std::any_of(differences.begin(), differences.end(),
                     [&](const Difference& difference) { return difference.property == property; });
}

}  // namespace tensorferry
