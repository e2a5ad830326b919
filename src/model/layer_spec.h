#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>

namespace tensorferry {

// What one decoder layer computes, in terms that belong to neither framework.

struct Rope {
  double base = 10000;
  // transformers' names, for the type and for the parameters of its scaling.
  std::string type = "default";
  std::map<std::string, double> scaling;
  // The share of a head that rotates. It is the head's start, except under kProportionalRope.
  double partial_rotary_factor = 1;
};

// Gemma 4's: the frequencies are those of the whole head, and all but the fastest are zero.
inline constexpr const char* kProportionalRope = "proportional";

enum class QkNorm : uint8_t { kNone, kPerHead, kAcrossHeads };
enum class ValueNorm : uint8_t { kNone, kWithoutScale, kWithScale };

struct Heads {
  int64_t query_heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
};

// Multi-head and grouped-query attention.
struct GroupedAttention : Heads {
  bool qkv_bias = false;
  bool out_bias = false;
  QkNorm qk_norm = QkNorm::kNone;
  ValueNorm value_norm = ValueNorm::kNone;
  bool sinks = false;   // Each head has a score that takes attention and gives nothing.
  bool gated = false;   // Each query head is followed by a gate on that head's output.
  bool k_eq_v = false;  // The key projection gives the values too.
  // The earlier layer whose keys and values this one uses. It then has no weights for them.
  std::optional<int64_t> kv_shared_layer;
};

// DeepSeek's multi-head latent attention (MLA).
struct LatentAttention {
  int64_t heads = 0;
  int64_t q_lora_rank = 0;  // 0 where queries are projected directly.
  int64_t kv_lora_rank = 0;
  int64_t qk_nope_head_dim = 0;
  int64_t qk_rope_head_dim = 0;
  int64_t v_head_dim = 0;
  bool rope_interleave = true;
  double epsilon = 0;  // Of the latents' norms.

  int64_t qk_head_dim() const { return qk_nope_head_dim + qk_rope_head_dim; }
};

// Qwen's gated delta net, which keeps a state of fixed size in place of keys and values.
struct LinearAttention {
  int64_t key_heads = 0;
  int64_t value_heads = 0;
  int64_t key_dim = 0;
  int64_t value_dim = 0;
  int64_t conv_kernel_dim = 0;

  int64_t keys() const { return key_heads * key_dim; }
  int64_t values() const { return value_heads * value_dim; }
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
  int64_t group_score_top_k = 2;  // A group scores the sum of this many of its best experts.
  bool norm_topk_prob = true;     // The chosen experts' weights add up to 1, before the scaling.
  double scaling = 1;
};

struct Experts {
  int64_t count = 0;
  int64_t per_token = 0;
  int64_t mlp = 0;
  int64_t shared = 0;  // How many experts every token passes through as well.
  bool biases = false;
  bool shared_gate = false;  // The shared expert's output is scaled by a sigmoid of the input.
  double limit = 0;          // Clamps the gate from above, and `up` on both sides.
  Routing routing;
};

struct LayerNorms {
  bool before_blocks = true;
  bool after_attention = false;
  bool after_mlp = false;

  bool operator==(const LayerNorms&) const = default;
};

struct LayerSpec {
  std::variant<GroupedAttention, LatentAttention, LinearAttention> attention;
  // Linear attention uses none of these four.
  Rope rope;
  int64_t window = 0;       // 0 is full attention.
  double query_scalar = 0;  // Attention scores are divided by its root.
  double attention_cap = 0;

  LayerNorms norms;
  // A layer has an MLP, experts, or both. With both, as in Gemma 4, each has norms of its own, the
  // router has a scale for its input and one for each expert, and the two outputs are added.
  int64_t mlp = 0;
  std::optional<Experts> experts;
  bool has_layer_scalar = false;  // A learnt factor on the layer's whole output.

  // Each is null for another kind of attention.
  const GroupedAttention* grouped() const { return std::get_if<GroupedAttention>(&attention); }
  GroupedAttention* grouped() { return std::get_if<GroupedAttention>(&attention); }
  const LatentAttention* latent() const { return std::get_if<LatentAttention>(&attention); }
  LatentAttention* latent() { return std::get_if<LatentAttention>(&attention); }
  const LinearAttention* linear() const { return std::get_if<LinearAttention>(&attention); }

  // Zeros for linear attention.
  Heads heads() const {
    if (const LatentAttention* mla = latent()) return {mla->heads, mla->heads, mla->qk_head_dim()};
    return grouped() != nullptr ? static_cast<Heads>(*grouped()) : Heads{};
  }
};

}  // namespace tensorferry
