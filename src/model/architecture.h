#pragma once

#include <vector>

#include "base/text.h"
#include "model/layer_spec.h"

namespace tensorferry {

// This folder says what a model is. An `Architecture` holds what it computes, with a `LayerSpec`
// for each layer. A `Family` translates MaxText's settings and config.json to and from that, and
// lists the weights with their places on both sides. Conversion, blueprints, scanning, sharding and
// rollout all follow from that list. Nothing here opens a checkpoint.

struct Family;

inline constexpr int64_t kMaxLayers = 10'000;  // And as many experts.

// The sizes of a vision tower. One that a kind of tower does not have is 0.
struct VisionSpec {
  int64_t hidden_size = 0;
  int64_t layers = 0;
  int64_t heads = 0;
  int64_t mlp = 0;
  int64_t patch_size = 0;
  int64_t channels = 3;
  int64_t image_size = 0;
  int64_t temporal_patch_size = 0;
  int64_t merge_size = 0;  // This many patches along each side become one token.
  int64_t out_hidden_size = 0;
  int64_t position_embeddings = 0;
  int64_t rope_theta = 0;
  double epsilon = 0;
  std::vector<int64_t> deepstack_layers;  // Their outputs also go into the first decoder layers.
};

// Gemma 4's second embedding, which gives each layer an input of its own.
struct PerLayerInput {
  int64_t size = 0;
  int64_t vocab = 0;
};

// Several residual streams in place of one. Each block reads a learnt mix of them, and its output
// is spread over them.
struct HyperConnections {
  int64_t streams = 0;
  int64_t sinkhorn_iterations = 0;  // Above 0, the streams are also mixed with each other.
  double epsilon = 1e-6;
  double magnitude = 2;  // The most that a block's output is multiplied by.
  // Above 0, a block's input has a weight for each feature of each stream, through this rank.
  int64_t low_rank = 0;
};

// Qwen's embedding of the hashed last few tokens, which one layer adds to its streams.
struct NgramEmbedding {
  int64_t layer = 0;
  int64_t embed = 0;  // Of all heads together.
  int64_t conv_kernel_size = 0;
  int64_t ngram_size = 0;
  int64_t heads_per_ngram = 0;
  int64_t vocab_size_base = 0;
  int64_t rows_multiple = 0;
  int64_t seed = 0;
  int64_t eos_token_id = 0;  // No n-gram reaches back past it.
  int64_t parts = 1;         // The tensors that Hugging Face's files cut the table into.

  int64_t heads() const { return (ngram_size - 1) * heads_per_ngram; }
};

// Granite's constants.
struct Multipliers {
  double embedding = 1;
  double residual = 1;        // Of each block's output.
  double logits_scaling = 1;  // It divides.
};

struct Architecture {
  const Family* family = nullptr;
  int64_t embed = 0;
  int64_t vocab = 0;
  bool tied = false;
  std::string activation;  // transformers' name.
  double epsilon = 0;
  double logit_cap = 0;
  std::vector<LayerSpec> layers;  // Never empty.
  int64_t cycle = 1;              // Unlike layers repeat after this many.
  int64_t layers_before_cycles = 0;
  std::optional<PerLayerInput> per_layer_input;
  std::optional<HyperConnections> hyper_connections;
  Multipliers multipliers;
  std::optional<NgramEmbedding> ngram_embedding;
  // Above 0, the stream starts anew after this many layers, and each block reads a weighted mean of
  // what it has been.
  int64_t attn_res_block_size = 0;
  int64_t mtp_layers = 0;  // Layers after the last, for multi-token prediction.
  std::optional<VisionSpec> vision;
  // These two matter only to images.
  std::vector<int64_t> mrope_section;  // The pairs of a head that turn by time, row and column.
  bool has_bidirectional_images = false;
  // What the description asked for and this struct cannot say.
  Strings unsupported;
  bool has_unsupported_biases = false;  // They are among those, and have tensors.
  // What a config.json adds to RoPE for engines other than transformers, as JSON text.
  std::map<std::string, std::string> unknown_rope_keys;

  int64_t depth() const { return std::ssize(layers); }
  // A multi-token prediction layer is like the last.
  const LayerSpec& layer(int64_t number) const;

  // Settings give one value for all layers of a kind, and these find a layer that has it.
  // The first with full attention; else the first with a window; else the first.
  const LayerSpec& global_layer() const;
  // The first with a window; else the global one.
  const LayerSpec& local_layer() const;
  // Each is null if no layer has it.
  const LatentAttention* latent() const { return global_layer().latent(); }
  const LinearAttention* linear() const;
  const Experts* experts() const;
  const Indexer* indexer() const;

  // The width of the first MLP; that of the experts in a model that has only those.
  int64_t mlp() const;
  int64_t leading_dense_layers() const;
  int64_t kv_shared_layers() const;
  int64_t widest_window() const;
};

// Refuses sizes that cannot be a model. `origin` says where they came from.
void require_sane(const Architecture& architecture, const std::string& origin);

// Gives the architecture `count` layers like this one, unless that is too many.
void repeat_layer(const LayerSpec& layer, int64_t count, const std::string& origin,
                  Architecture& architecture);

// Such as "27 layers of 1152 with 16 heads...".
std::string describe_sizes(const VisionSpec& tower);

// jax.nn's gelu, as transformers names it.
inline constexpr const char* kTanhGelu = "gelu_pytorch_tanh";

// Kimi-K3's activation: the gate and up are each capped by a tanh, and the gate has a sigmoid too.
inline constexpr const char* kSitu = "situ";
inline constexpr double kSituGateCap = 4;
inline constexpr double kSituUpCap = 25;

// GPT-OSS's activation: gate * sigmoid(slope * gate) * (up + 1).
inline constexpr const char* kOffsetSwiglu = "offset_swiglu";
inline constexpr double kOffsetSwigluSlope = 1.702;

}  // namespace tensorferry
