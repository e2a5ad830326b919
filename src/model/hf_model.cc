#include "model/hf_model.h"

#include <cmath>

#include "base/json.h"
#include "model/family.h"
#include "model/hf_rope.h"
#include "model/unknown_rope_keys.h"

namespace tensorferry {
namespace {

HfConfig with_defaults_of(const Family& family, const HfConfig& config) {
  Json json = config.json();
  for (const auto& [key, value] : family.hf.defaults)
    json.emplace(key, std::visit([](auto number) { return Json(number); }, value));
  return {std::move(json), config.origin()};
}

const Family& family_of(const HfConfig& text) {
  const std::string type = text.text("model_type");
  const Strings classes = text.list("architectures");
  const Family* usual = nullptr;
  Strings known;
  for (const Family& family : families()) {
    const HfTraits& hf = family.hf;
    if (!family.converts()) continue;
    if (!is_one_of(hf.model_type, known)) known.push_back(hf.model_type);
    const bool is_named = type.empty() ? is_one_of(hf.causal_lm_class, classes)
                                       : is_one_of(type, {hf.model_type, hf.other_model_type});
    if (!is_named) continue;
    if (hf.claims == nullptr) {
      usual = &family;
    } else if (hf.claims(with_defaults_of(family, text))) {
      return family;
    }
  }
  if (usual != nullptr) return *usual;
  fail("{}: the architecture {} (model_type '{}') is not supported. These are: {}.", text.origin(),
       classes.empty() ? "named there" : classes[0], type, join(known, ", "));
}

// The layer that this config describes before a family has its say.
LayerSpec plain_layer(const HfConfig& text, const Architecture& a) {
  const int64_t query_heads = text.positive("num_attention_heads");
  const Heads heads{query_heads, text.positive("num_key_value_heads", query_heads),
                    text.positive("head_dim", a.embed / query_heads)};
  LayerSpec layer{.attention = GroupedAttention{heads},
                  .query_scalar = static_cast<double>(heads.head_dim),
                  .mlp = text.positive("intermediate_size")};
  const HfTraits& hf = a.family->hf;
  if (!hf.has_rope_by_layer_type) {
    layer.rope = read_hf_rope(text, text.child("rope_parameters"),
                              {"rope_theta", "rope_scaling", hf.default_rope_theta});
  }
  return layer;
}

void note_unsupported(const HfConfig& config, Architecture& a) {
  const GroupedAttention* attention = a.global_layer().grouped();
  const bool has_qkv_bias = attention != nullptr && attention->qkv_bias;
  for (const auto& [bias, is_known] :
       {std::pair("attention_bias", has_qkv_bias), {"mlp_bias", false}}) {
    if (!config.flag(bias) || is_known) continue;
    a.unsupported.push_back(fmt::format("{}: true", bias));
    a.has_unsupported_biases = true;
  }
  // Gemma 4's "vision" changes nothing for text.
  const char* key = "use_bidirectional_attention";
  if (const Json& value = member(config.json(), key);
      value.is_string() ? value != "vision" : config.flag(key)) {
    a.unsupported.push_back(fmt::format("{}: {}", key, value.dump()));
  }
  if (const double share = read_partial_rotary_factor(config, config.child("rope_parameters"));
      share != 1 && share != a.global_layer().rope.partial_rotary_factor) {
    a.unsupported.push_back(fmt::format("partial_rotary_factor: {}", share));
  }
}

// They may hold more than we read, so they stay as they were where they mean the same.
void keep_rope_parameters(const Json& before, Json& config) {
  if (!before.contains("rope_parameters") || !config.contains("rope_parameters")) return;
  const auto meaning = [&](const Json& parameters) {
    Json only = config;
    for (const char* old :
         {"rope_theta", "rope_scaling", "rope_local_base_freq", "partial_rotary_factor"})
      only.erase(old);
    only["rope_parameters"] = parameters;
    return architecture_from_hf({only, kHfConfigFile});
  };
  const Json& old = before["rope_parameters"];
  if (differences(meaning(old), meaning(config["rope_parameters"])).empty())
    config["rope_parameters"] = old;
}

void write_sizes(const Architecture& a, Json& config) {
  // Without dense layers this member means nothing, so it stays as it was published.
  if (a.layers[0].mlp > 0 || !config.contains("intermediate_size"))
    config["intermediate_size"] = a.mlp();
  config.update(
      {{"hidden_size", a.embed}, {"num_hidden_layers", a.depth()}, {"vocab_size", a.vocab}});
  if (a.local_layer().linear() != nullptr) return;
  const Heads heads = a.local_layer().heads();
  config.update({{"num_attention_heads", heads.query_heads},
                 {"num_key_value_heads", heads.kv_heads},
                 {"head_dim", heads.head_dim}});
}

}  // namespace

HfConfig text_config(const HfConfig& config) {
  const std::string type = config.text("model_type");
  for (const Family& family : families()) {
    if (type.empty() || type != family.hf.multimodal_model_type) continue;
    Json text = config.child("text_config").json();
    text["model_type"] = family.hf.model_type;
    for (const char* key : {"bos_token_id", "eos_token_id", "pad_token_id", "tie_word_embeddings",
                            "quantization_config"}) {
      if (config.has(key)) text[key] = config.json()[key];
    }
    return {text, config.origin()};
  }
  return config;
}

HfConfig text_config_with_defaults(const HfConfig& config) {
  const HfConfig text = text_config(config);
  return with_defaults_of(family_of(text), text);
}

Architecture architecture_from_hf(const HfConfig& config) {
  const Family& family = family_of(text_config(config));
  const HfConfig text = text_config_with_defaults(config);
  Architecture a{&family, text.positive("hidden_size"), text.positive("vocab_size")};
  repeat_layer(plain_layer(text, a), text.positive("num_hidden_layers"), text.origin(), a);
  a.tied = text.flag("tie_word_embeddings");
  a.activation = read_activation(text, "hidden_act", "silu");
  a.epsilon = text.number("rms_norm_eps", 1e-6);
  const Json unknown = unknown_rope_keys(config);
  for (const auto& [key, value] : unknown.items()) a.unknown_rope_keys[key] = value.dump();
  if (family.hf.read != nullptr) family.hf.read(text, a);
  require_sane(a, text.origin());
  note_unsupported(text, a);
  return a;
}

int64_t context_length(const HfConfig& config) {
  return text_config_with_defaults(config).positive("max_position_embeddings");
}

void write_hf_config(const Architecture& a, DType dtype, Json& config, Notes& notes) {
  const HfTraits& hf = a.family->hf;
  if (!a.unsupported.empty()) {
    fail("{} has no counterpart for {}. This model cannot be exported.", hf.causal_lm_class,
         join(a.unsupported, " or "));
  }
  for (const char* key : {"quantization_config", "compression_config", "expert_dtype"})
    config.erase(key);
  const Json before = config;
  write_sizes(a, config);
  config.update({{"architectures", Json::array({hf.causal_lm_class})},
                 {"model_type", hf.model_type},
                 {"tie_word_embeddings", a.tied},
                 {"hidden_act", a.activation},
                 {"rms_norm_eps", a.epsilon},
                 {"dtype", name_of(dtype)},
                 {"torch_dtype", name_of(dtype)}});
  const Rope& rope = a.global_layer().rope;
  if (!hf.has_rope_by_layer_type) write_hf_rope(rope, config);
  if (hf.write != nullptr) hf.write(a, config);
  keep_rope_parameters(before, config);
  keep_unknown_rope_keys({before, kHfConfigFile}, rope, config, notes);
  for (const Difference& lost : differences(a, architecture_from_hf({config, kHfConfigFile}))) {
    const std::string text = fmt::format("the checkpoint's {} is {}, but {} can only have {}.",
                                         lost.label(), lost.first, hf.causal_lm_class, lost.second);
    const std::string known = a.family->disagreement(lost.property);
    if (known.empty()) fail("{} This model cannot be exported.", text);
    notes.warn(fmt::format("{} {}", text, known));
  }
}

std::string read_activation(const HfConfig& config, const std::string& key,
                            const std::string& otherwise) {
  std::string name = config.text(key, otherwise);
  if (name == "swish") return "silu";
  if (name == "gelu_new" || name == "gelu_fast") return kTanhGelu;
  return name;
}

Json whole_if_possible(double value) {
  return value == std::floor(value) ? Json(static_cast<int64_t>(value)) : Json(value);
}

}  // namespace tensorferry
