#include "model/architecture.h"

#include <algorithm>

#include "base/error.h"

namespace tensorferry {
namespace {

// Floats are compared as printed, at about the precision that either framework computes in.
std::string show(double value) { return fmt::format("{:.7g}", value); }
std::string show(int64_t value) { return std::to_string(value); }
std::string show(bool value) { return value ? "yes" : "no"; }
std::string show_cap(double value) { return value == 0 ? "none" : show(value); }

std::string show_scaling(const Rope& rope) {
  if (rope.type == "default") return "none";
  Strings parameters;
  for (const auto& [name, value] : rope.scaling) parameters.push_back(name + " " + show(value));
  return fmt::format("{} ({})", rope.type, join(parameters, ", "));
}

std::string show_windows(const Architecture& architecture) {
  Strings full;
  for (size_t layer = 0; layer < architecture.windows.size(); ++layer) {
    if (architecture.windows[layer] == 0) full.push_back(std::to_string(layer));
  }
  if (full.size() == architecture.windows.size()) return "none";
  return show(architecture.widest_window()) +
         (full.empty() ? "" : " but for layers " + join(full, ","));
}

std::string show_groups(const Routing& routing) {
  if (routing.groups <= 1 || routing.groups_per_token == routing.groups) return "none";
  return fmt::format("{} of {}{}", routing.groups_per_token, routing.groups,
                     routing.group_score_top_k == 1 ? ", by their best expert" : "");
}

std::string show(RouterBias bias) {
  const Strings uses = {"none", "added to the logits", "used only to choose experts",
                        "used to choose and to weigh experts"};
  return uses[static_cast<size_t>(bias)];
}

std::string show_sizes(const VisionTower& tower) {
  return fmt::format("{} layers of {} with {} heads and an MLP of {}, on patches of {} in {}",
                     tower.layers, tower.width, tower.heads, tower.mlp, tower.patch, tower.image);
}

std::vector<std::pair<std::string, std::string>> properties(const Architecture& a) {
  const LatentAttention latent = a.latent.value_or(LatentAttention{});
  const Experts experts = a.experts.value_or(Experts{});
  const LinearAttention linear = a.linear.value_or(LinearAttention{});
  return {
      {"hidden size", show(a.embed)},
      {"layer count", show(a.layers)},
      {"query head count", show(a.query_heads)},
      {"KV head count", show(a.kv_heads)},
      {"head size", show(a.head_dim)},
      {"MLP size", show(a.mlp)},
      {kVocabProperty, show(a.vocab)},
      {"tied head", show(a.tied)},
      {"attention bias", show(a.qkv_bias)},
      {"attention sinks", show(a.sinks)},
      {"query and key norm", a.qk_norm_spans_heads ? "across heads" : show(a.qk_norm)},
      {"norm after attention", show(a.post_attention_norm)},
      {"norm after the MLP", show(a.post_mlp_norm)},
      {"activation", a.activation},
      {"norm epsilon", show(a.epsilon)},
      {kQueryScalarProperty, show(a.query_scalar)},
      {"attention soft cap", show_cap(a.attention_cap)},
      {"logit soft cap", show_cap(a.logit_cap)},
      {kWindowProperty, show_windows(a)},
      {"rotary base", show(a.rope.base)},
      {"rotary scaling", show_scaling(a.rope)},
      {"rotated share of a head", show(a.rotated_share)},
      {"linear attention heads", format_shape({linear.key_heads, linear.value_heads})},
      {"linear attention head sizes", format_shape({linear.key_dim, linear.value_dim})},
      {"convolution width", show(linear.taps)},
      {"full attention interval", show(a.linear ? a.cycle : 1)},
      {"latent rotary order", latent.rope_pairs ? "pairs" : "halves"},
      {kLatentEpsilonProperty, show(latent.epsilon)},
      {"latent ranks", format_shape({latent.query_rank, latent.kv_rank})},
      {"latent head sizes", format_shape({latent.plain_dim, latent.rope_dim, latent.value_dim})},
      {"expert count", show(experts.count)},
      {"experts per token", show(experts.per_token)},
      {"expert size", show(experts.mlp)},
      {"shared expert count", show(experts.shared)},
      {"dense layer count", show(experts.dense_layers)},
      {"expert biases", show(experts.biases)},
      {"expert activation limit", show_cap(experts.limit)},
      {"router scoring", experts.routing.scoring},
      {"router normalisation", show(experts.routing.norm_topk_prob)},
      {"router scaling", show(experts.routing.scaling)},
      {kRouterBiasProperty, show(experts.routing.bias)},
      {kRoutingProperty, show_groups(experts.routing)}};
}

}  // namespace

int64_t Architecture::widest_window() const {
  return windows.empty() ? 0 : *std::max_element(windows.begin(), windows.end());
}

std::vector<Difference> differences(const Architecture& first, const Architecture& second) {
  const auto firsts = properties(first);
  const auto seconds = properties(second);
  std::vector<Difference> all;
  for (size_t i = 0; i < firsts.size(); ++i) {
    all.push_back({firsts[i].first, firsts[i].second, seconds[i].second});
  }
  if (first.widest_window() > 0 && second.widest_window() > 0) {
    const Rope& a = first.window_rope;
    const Rope& b = second.window_rope;
    all.push_back({"rotary base of sliding layers", show(a.base), show(b.base)});
    all.push_back({kWindowScalingProperty, show_scaling(a), show_scaling(b)});
  }
  if (first.vision && second.vision) {
    all.push_back({"vision tower", show_sizes(*first.vision), show_sizes(*second.vision)});
  }
  std::erase_if(all, [](const Difference& d) { return d.first == d.second; });
  return all;
}

void require_sane(const Architecture& a, const std::string& origin) {
  if (a.layers > kMaxLayers) fail("{} asks for {} layers. Correct it.", origin, a.layers);
  if (a.head_dim < 1) fail("{} has more heads than its hidden size. Correct it.", origin);
  checked_bytes({a.layers, a.embed, std::max(a.query_heads, a.kv_heads), a.head_dim}, 1, origin);
  checked_bytes({a.layers, a.embed, std::max(a.mlp, a.vocab)}, 1, origin);
  if (a.vision && (a.vision->layers > kMaxLayers || a.vision->width % a.vision->heads != 0 ||
                   a.vision->patch > a.vision->image)) {
    fail("{} asks for a vision tower of {}. Correct it.", origin, show_sizes(*a.vision));
  }
  if (a.linear) {
    if (a.linear->value_heads % a.linear->key_heads != 0) {
      fail(
          "{} has {} value heads of linear attention, which {} key heads do not divide. Correct "
          "it.",
          origin, a.linear->value_heads, a.linear->key_heads);
    }
    checked_bytes({a.layers, a.embed, std::max(a.linear->keys(), a.linear->values())}, 4, origin);
  }
  if (!a.experts) return;
  if (a.experts->count > kMaxLayers)
    fail("{} asks for {} experts. Correct it.", origin, a.experts->count);
  checked_bytes({a.layers, a.embed, a.experts->count, a.experts->mlp}, 1, origin);
}

Shape cycled_windows(int64_t layers, int64_t cycle, int64_t window) {
  Shape windows(layers, window);
  for (int64_t layer = cycle - 1; layer < layers; layer += cycle) windows[layer] = 0;
  return windows;
}

}  // namespace tensorferry
