#include "model/tunix_models.h"

#include <map>

#include "base/error.h"
#include "model/family.h"

namespace tensorferry {
namespace {

// Its Llama 3 never passes rope_theta on, so this default of apply_rope is what it has.
constexpr double kTunixLlamaRopeBase = 1e6;
constexpr double kTunixGemma2RopeBase = 1e4;
constexpr double kTunixGemmaEpsilon = 1e-6;
constexpr int64_t kTunixGemma3Pattern = 6;

void drop_scaling(Rope& rope) {
  rope.type = "default";
  rope.scaling.clear();
}

void limit_llama_or_qwen(const TunixModel& model, Architecture& a) {
  a.activation = "silu";
  for (LayerSpec& layer : a.layers) {
    drop_scaling(layer.rope);
    if (model.module == "llama3") layer.rope.base = kTunixLlamaRopeBase;
    layer.window = 0;
    if (layer.experts) layer.experts->routing.norm_topk_prob = true;
  }
}

void limit_gemma2(Architecture& a) {
  for (LayerSpec& layer : a.layers) {
    layer.rope = {kTunixGemma2RopeBase};
    layer.query_scalar = static_cast<double>(layer.heads().head_dim);
  }
}

void limit_gemma3(Architecture& a) {
  const LayerSpec local = a.local_layer();
  const LayerSpec global = a.global_layer();
  a.logit_cap = 0;
  for (int64_t number = 0; number < a.depth(); ++number) {
    LayerSpec& layer = a.layers[number];
    const bool is_global = (number + 1) % kTunixGemma3Pattern == 0;
    layer.rope = (is_global ? global : local).rope;
    layer.window = is_global ? 0 : local.window;
    if (layer.rope.type != "linear") drop_scaling(layer.rope);
    layer.attention_cap = 0;
    const Heads heads = layer.heads();
    const int64_t embed_per_head = a.embed / heads.query_heads;
    if (layer.query_scalar != static_cast<double>(embed_per_head))
      layer.query_scalar = static_cast<double>(heads.head_dim);
  }
}

}  // namespace

const TunixModel* find_tunix_model(const Family& family) {
  static const std::map<std::string, TunixModel> models = {
      {"llama", {"llama3", "Llama3"}},
      {"qwen2", {"qwen2", "Qwen2"}},
      {"qwen3", {"qwen3", "Qwen3"}},
      {"qwen3_moe", {"qwen3", "Qwen3"}},
      {"qwen3_5_text", {"qwen3p5", "Qwen3p5"}},
      {"gemma2", {"gemma", "Gemma", true}},
      {"gemma3_text", {"gemma3", "Gemma3", true}},
      {"gemma4_text", {"gemma4", "Gemma4", true}}};
  const auto found = models.find(family.hf.model_type);
  return found == models.end() ? nullptr : &found->second;
}

const TunixModel& tunix_model(const Family& family) {
  if (const TunixModel* model = find_tunix_model(family)) return *model;
  fail(
      "tunix.models has no {}. It has Llama 3, Qwen2, Qwen3, Qwen3-MoE, dense Qwen3.5, and Gemma "
      "2, 3 and 4.",
      family.title);
}

Architecture as_tunix_computes(Architecture a) {
  const TunixModel& model = tunix_model(*a.family);
  if (!model.is_gemma) {
    limit_llama_or_qwen(model, a);
    return a;
  }
  a.activation = kTanhGelu;
  a.epsilon = kTunixGemmaEpsilon;
  if (model.module == "gemma") limit_gemma2(a);
  if (model.module == "gemma3") limit_gemma3(a);
  return a;
}

}  // namespace tensorferry
