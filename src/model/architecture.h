#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/shape.h"
#include "base/text.h"

namespace tensorferry {

class Family;

inline constexpr int64_t kMaxLayers = 10'000;  // And as many experts.

struct Rope {
  double base = 10000;
  // transformers' names, for the type and for the parameters of its scaling.
  std::string type = "default";
  std::map<std::string, double> scaling;
};

// Qwen's gated delta rule, which keeps a state of fixed size in place of keys and values.
struct LinearAttention {
  int64_t key_heads = 0;
  int64_t value_heads = 0;
  int64_t key_dim = 0;
  int64_t value_dim = 0;
  int64_t taps = 0;  // Of its convolution.

  int64_t keys() const { return key_heads * key_dim; }
  int64_t values() const { return value_heads * value_dim; }
};

// SigLIP's sizes.
struct VisionTower {
  int64_t width = 0;
  int64_t layers = 0;
  int64_t heads = 0;
  int64_t mlp = 0;
  int64_t image = 0;
  int64_t patch = 0;
  int64_t channels = 0;
};

// DeepSeek's attention, which passes queries, keys and values through a narrow latent.
struct LatentAttention {
  int64_t query_rank = 0;  // 0 where queries are projected directly.
  int64_t kv_rank = 0;
  int64_t plain_dim = 0;  // The part of a query or key head that is not rotated.
  int64_t rope_dim = 0;
  int64_t value_dim = 0;
  bool rope_pairs = true;
  double epsilon = 0;  // Of the latents' norms.
};

enum class RouterBias : uint8_t {
  kNone,
  kLogits,  // Added before scoring.
  kChoice,  // Added to the scores, only to choose the experts.
  kScores,  // Added to the scores, so that it weighs the experts too.
};

// How a token's experts are chosen and weighed.
struct Routing {
  std::string scoring = "softmax";  // Or "sigmoid".
  RouterBias bias = RouterBias::kNone;
  int64_t groups = 1;
  int64_t groups_per_token = 1;
  int64_t group_score_top_k = 2;  // A group is as good as the sum of this many of its best experts.
  bool norm_topk_prob = true;     // The chosen experts' weights add up to 1, before the scaling.
  double scaling = 1;
};

struct Experts {
  int64_t count = 0;
  int64_t per_token = 0;
  int64_t mlp = 0;
  int64_t shared = 0;
  int64_t dense_layers = 0;  // The first layers, which have a plain MLP.
  bool biases = false;
  bool shared_gate = false;  // A sigmoid of the input damps the shared expert.
  double limit = 0;          // Clamps the gate from above, and `up` on both sides.
  Routing routing;
};

// What a model computes, in terms that belong to neither framework.
struct Architecture {
  const Family* family = nullptr;
  int64_t embed = 0;
  int64_t layers = 0;
  int64_t query_heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  int64_t mlp = 0;
  int64_t vocab = 0;

  bool tied = false;
  bool qkv_bias = false;
  bool out_bias = false;
  bool qk_norm = false;
  bool qk_norm_spans_heads = false;
  bool sinks = false;          // Each head has a score that takes attention and gives nothing.
  bool gated_queries = false;  // Each query head is followed by a gate on that head's output.
  bool pre_norms = true;
  bool post_attention_norm = false;
  bool post_mlp_norm = false;

  std::string activation;  // transformers' name.
  double epsilon = 0;
  double query_scalar = 0;  // Attention scores are divided by its root.
  double attention_cap = 0;
  double logit_cap = 0;
  Shape windows;  // For each layer; 0 is full attention.
  Rope rope;
  Rope window_rope;              // For the layers with a window.
  double rotated_share = 1;      // Of a head, from its start.
  int64_t cycle = 1;             // Unlike layers repeat after this many.
  int64_t unstacked_layers = 0;  // Before the first cycle.

  std::optional<LatentAttention> latent;
  std::optional<LinearAttention> linear;  // In all layers but the last of each cycle.
  std::optional<Experts> experts;
  int64_t mtp_layers = 0;  // Layers after the last, for multi-token prediction.
  std::optional<VisionTower> vision;

  // What the description asked for and this struct cannot say.
  Strings unsupported;
  // What a config.json adds to RoPE for engines other than transformers, as JSON text.
  std::map<std::string, std::string> unknown_rope_keys;

  int64_t widest_window() const;
  bool has_experts(int64_t layer) const { return experts && layer >= experts->dense_layers; }
  bool is_linear(int64_t layer) const { return linear && (layer + 1) % cycle != 0; }
};

struct Difference {
  std::string property;
  std::string first;
  std::string second;
};

// By meaning: each property on which the two disagree.
std::vector<Difference> differences(const Architecture& first, const Architecture& second);

// Refuses sizes that cannot be a model. `origin` says where they came from.
void require_sane(const Architecture& architecture, const std::string& origin);

// Windows for layers of which every `cycle`th has full attention.
Shape cycled_windows(int64_t layers, int64_t cycle, int64_t window);

// GPT-OSS's activation: gate * sigmoid(slope * gate) * (up + 1).
inline constexpr const char* kOffsetSwiglu = "offset_swiglu";
inline constexpr double kOffsetSwigluSlope = 1.702;

inline constexpr const char* kWindowProperty = "sliding window";
inline constexpr const char* kRoutingProperty = "expert groups";
inline constexpr const char* kRouterBiasProperty = "router bias";
inline constexpr const char* kLatentEpsilonProperty = "epsilon of the latent norms";
inline constexpr const char* kWindowScalingProperty = "rotary scaling of sliding layers";
inline constexpr const char* kQueryScalarProperty = "query scalar";
inline constexpr const char* kVocabProperty = "vocabulary size";

}  // namespace tensorferry
