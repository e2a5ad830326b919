#pragma once

#include <cstdint>
#include <map>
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

  // What the description asked for and this struct cannot say.
  Strings unsupported;

  int64_t widest_window() const;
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
inline constexpr const char* kVocabProperty = "vocabulary size";

}  // namespace tensorferry
