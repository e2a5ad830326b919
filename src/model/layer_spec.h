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

enum class QkNorm : uint8_t { kNone, kPerHead, kAcrossHeads, kWithoutScale };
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
  bool sinks = false;
  bool gated = false;  // A projection of the input gates each head's output.

  int64_t qk_head_dim() const { return qk_nope_head_dim + qk_rope_head_dim; }
};

// DeepSeek-V4's. All heads share one vector that is both key and value, and whose end rotates.
// Beside its window, a layer may attend to one compressed entry for each group of earlier tokens.
struct CompressedAttention {
  int64_t heads = 0;
  int64_t head_dim = 0;
  int64_t qk_rope_head_dim = 0;
  int64_t q_lora_rank = 0;
  int64_t o_groups = 0;
  int64_t o_lora_rank = 0;
  int64_t compress_ratio = 0;  // The tokens in a group; 0 in a layer without a compressor.
  bool overlaps = false;       // An entry also draws on the group before its own.
};

// It scores the keys, or the compressed entries, and each query attends only to its best.
struct Indexer {
  int64_t heads = 0;
  int64_t head_dim = 0;
  int64_t top_k = 0;
  bool rope_interleave = false;
  bool rotates_end = false;  // The end of each head, and not its start.
  double epsilon = 1e-6;     // Of its keys' layer norm.

  // Above 1, it scores the mean key of each such block of tokens, and `top_k` counts blocks.
  int64_t block_size = 1;
  // The earlier layer whose selection this one uses. It then needs no weights.
  std::optional<int64_t> shared_layer;
};

// Llama 4 multiplies each query by 1 + scale * log(1 + floor((position + 1) / floor_scale)).
struct TemperatureTuning {
  double scale = 0;
  int64_t floor_scale = 1;
};

// Qwen's gated delta net, which keeps a state of fixed size in place of keys and values.
struct LinearAttention {
  int64_t key_heads = 0;
  int64_t value_heads = 0;
  int64_t key_dim = 0;
  int64_t value_dim = 0;
  int64_t conv_kernel_dim = 0;
  bool has_sigmoid_gate = false;  // On its output, in place of SiLU.
  // Kimi's delta attention has a rate of decay for each channel of a key, and not for each head.
  bool decays_by_channel = false;
  double gate_lower_bound = 0;  // Below 0, the log of the decay is this times a sigmoid.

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
  std::string scoring = "softmax";  // Or "sigmoid" or "sqrtsoftplus".
  RouterBias bias = RouterBias::kNone;
  int64_t groups = 1;
  int64_t groups_per_token = 1;
  int64_t group_score_top_k = 2;  // A group scores the sum of this many of its best experts.
  bool norm_topk_prob = true;     // The chosen experts' weights add up to 1, before the scaling.
  double scaling = 1;
  bool by_hash = false;        // A table of token ids names the experts, and there is no bias.
  bool weighs_inputs = false;  // The weight goes on an expert's input, and not on its output.
};

struct Experts {
  int64_t count = 0;
  int64_t per_token = 0;
  int64_t mlp = 0;
  int64_t shared = 0;  // How many experts every token passes through as well.
  bool biases = false;
  bool shared_gate = false;  // The shared expert's output is scaled by a sigmoid of the input.
  double limit = 0;          // Clamps the gate from above, and `up` on both sides.
  bool limits_shared = false;
  int64_t latent = 0;  // Above 0, the routed experts work in this size, between two projections.
  int64_t shared_mlp = 0;  // Above 0, the size of the shared experts together.
  Routing routing;

  int64_t shared_size() const { return shared_mlp > 0 ? shared_mlp : shared * mlp; }
};

struct LayerNorms {
  bool before_blocks = true;
  bool after_attention = false;
  bool after_mlp = false;

  bool operator==(const LayerNorms&) const = default;
};

struct LayerSpec {
  std::variant<GroupedAttention, LatentAttention, LinearAttention, CompressedAttention> attention;
  // Linear attention uses nothing in this group.
  Rope rope;
  bool has_rope = true;
  int64_t window = 0;       // 0 is full attention.
  bool is_chunked = false;  // The window starts at a multiple of its size, and does not slide.
  std::optional<Indexer> indexer;
  std::optional<TemperatureTuning> temperature;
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
  const CompressedAttention* compressed() const {
    return std::get_if<CompressedAttention>(&attention);
  }

  bool has_sinks() const {
    if (const LatentAttention* mla = latent()) return mla->sinks;
    return grouped() != nullptr ? grouped()->sinks : compressed() != nullptr;
  }

  // Zeros for linear attention.
  Heads heads() const {
    if (const CompressedAttention* own = compressed()) return {own->heads, 1, own->head_dim};
    if (const LatentAttention* mla = latent()) return {mla->heads, mla->heads, mla->qk_head_dim()};
    return grouped() != nullptr ? static_cast<Heads>(*grouped()) : Heads{};
  }
};

}  // namespace tensorferry
