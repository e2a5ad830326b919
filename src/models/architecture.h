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

struct Rotary {
  double base = 10000;
  // transformers' names, for the type and for the parameters of its scaling.
  std::string type = "default";
  std::map<std::string, double> scaling;
};

// DeepSeek's attention, which passes queries, keys and values through a narrow latent.
struct LatentAttention {
  int64_t query_rank = 0;  // 0 where queries are projected directly.
  int64_t kv_rank = 0;
  int64_t plain_dim = 0;  // The part of a query or key head that is not rotated.
  int64_t rotary_dim = 0;
  int64_t value_dim = 0;
};

struct Experts {
  int64_t count = 0;
  int64_t per_token = 0;
  int64_t mlp = 0;
  int64_t shared = 0;
  int64_t dense_layers = 0;  // The first layers, which have a plain MLP.
  int64_t groups = 1;
  int64_t groups_per_token = 1;
  double scaling = 1;
  bool router_bias = false;
  bool biases = false;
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
  bool qk_norm = false;
  bool post_attention_norm = false;
  bool post_mlp_norm = false;

  std::string activation;  // transformers' name.
  double epsilon = 0;
  double query_scalar = 0;  // Attention scores are divided by its root.
  double attention_cap = 0;
  double logit_cap = 0;
  Shape windows;  // For each layer; 0 is full attention.
  Rotary rotary;
  Rotary window_rotary;  // For the layers with a window.

  std::optional<LatentAttention> latent;
  std::optional<Experts> experts;

  // What the description asked for and this struct cannot say.
  Strings unsupported;

  int64_t widest_window() const;
  bool has_experts(int64_t layer) const { return experts && layer >= experts->dense_layers; }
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

inline constexpr const char* kWindowProperty = "sliding window";
inline constexpr const char* kRoutingProperty = "expert groups";
inline constexpr const char* kQueryScalarProperty = "query scalar";
inline constexpr const char* kVocabProperty = "vocabulary size";

}  // namespace tensorferry
