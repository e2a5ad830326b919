#include "model/hf_model.h"

#include <cmath>

#include "base/json.h"
#include "model/family.h"
#include "model/hf_rope.h"
#include "weight_tree/quantization.h"

namespace tensorferry {
namespace {

const Family& family_of(const HfConfig& config) {
  const std::string type = config.text("model_type");
  const Strings classes = config.list("architectures");
  Strings known;
  for (const Family* family : families()) {
    const Family::Names& names = family->names();
    if (!family->converts()) continue;
    if (type.empty() ? is_one_of(names.hf_class, classes)
                     : is_one_of(type, {names.model_type, names.other_model_type}))
      return *family;
    known.push_back(names.model_type);
  }
  fail("{}: the architecture {} (model_type '{}') is not supported. These are: {}.",
       config.origin(), classes.empty() ? "named there" : classes[0], type, join(known, ", "));
}

double yarn_attention_factor(const HfConfig& scaling, double factor) {
  const auto gain = [&](double mscale) {
    return factor <= 1 ? 1 : 0.1 * mscale * std::log(factor) + 1;
  };
  const double mscale = scaling.number("mscale", 0);
  const double all_dims = scaling.number("mscale_all_dim", 0);
  return scaling.number("attention_factor",
                        mscale != 0 && all_dims != 0 ? gain(mscale) / gain(all_dims) : gain(1));
}

void read_scaling(const HfConfig& config, const HfConfig& scaling, Rope& rope) {
  rope.type = scaling.text("rope_type", scaling.text("type", "default"));
  if (rope.type == "default") return;
  const double factor = rope.scaling["factor"] = scaling.number("factor", 1);
  const std::string original = "original_max_position_embeddings";
  if (rope.type == "llama3") {
    for (const char* key : {"low_freq_factor", "high_freq_factor", original.c_str()}) {
      rope.scaling[key] = scaling.number(key);
    }
  } else if (rope.type == "yarn") {
    rope.scaling[original] =
        scaling.has(original) ? scaling.number(original) : config.number("max_position_embeddings");
    rope.scaling["beta_fast"] = scaling.number("beta_fast", 32);
    rope.scaling["beta_slow"] = scaling.number("beta_slow", 1);
    rope.scaling["truncate"] = scaling.flag("truncate", true) ? 1 : 0;
    rope.scaling["attention_factor"] = yarn_attention_factor(scaling, factor);
  }
  const bool is_idle =
      rope.type == "linear" || (rope.type == "yarn" && rope.scaling["attention_factor"] == 1);
  if (is_idle && factor == 1) rope = {rope.base};
}

void note_unsupported(const HfConfig& config, Architecture& a) {
  for (const char* key : {"attention_bias", "mlp_bias", "use_bidirectional_attention"}) {
    if (config.flag(key) && !(a.qkv_bias && key == std::string("attention_bias"))) {
      a.unsupported.push_back(fmt::format("{}: true", key));
    }
  }
  if (const double share = read_rotated_share(config); share != a.rotated_share) {
    a.unsupported.push_back(fmt::format("partial_rotary_factor: {}", share));
  }
}

Json rope_scaling(const Rope& rope) {
  Json scaling = {{"rope_type", rope.type}};
  for (const auto& [key, value] : rope.scaling) scaling[key] = value;
  if (scaling.contains("truncate")) scaling["truncate"] = scaling["truncate"] != 0;
  if (const auto original = scaling.find("original_max_position_embeddings");
      original != scaling.end()) {
    *original = whole_if_possible(*original);
  }
  return scaling;
}

void write_rope(const Rope& rope, Json& config) {
  config["rope_theta"] = rope.base;
  config["rope_scaling"] = rope.type == "default" ? Json() : rope_scaling(rope);
  config["rope_parameters"] = rope_parameters(rope);
}

// They may hold more than we read, so they stay as they were where they mean the same.
void keep_rope_parameters(const Json& before, Json& config) {
  if (!before.contains("rope_parameters")) return;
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

}  // namespace

HfConfig text_config(const HfConfig& config) {
  const std::string type = config.text("model_type");
  if (!is_one_of(type, {"gemma3", "qwen3_5_moe"})) return config;
  Json text = config.child("text_config").json();
  text["model_type"] = type + "_text";
  for (const char* key : {"bos_token_id", "eos_token_id", "pad_token_id", "tie_word_embeddings",
                          "quantization_config"}) {
    if (config.has(key)) text[key] = config.json()[key];
  }
  return {text, config.origin()};
}

Architecture architecture_from_hf(const HfConfig& config) {
  Architecture a;
  a.family = &family_of(text_config(config));
  const HfConfig text = text_config(config).with_defaults(a.family->names().hf_defaults);
  require_known_quantization(text);
  a.embed = text.positive("hidden_size");
  a.layers = text.positive("num_hidden_layers");
  a.query_heads = text.positive("num_attention_heads");
  a.kv_heads = text.positive("num_key_value_heads", a.query_heads);
  a.head_dim = text.positive("head_dim", a.embed / a.query_heads);
  a.mlp = text.positive("intermediate_size");
  a.vocab = text.positive("vocab_size");
  require_sane(a, text.origin());

  a.tied = text.flag("tie_word_embeddings");
  a.activation = read_activation(text, "hidden_act", "silu");
  a.epsilon = text.number("rms_norm_eps", 1e-6);
  a.query_scalar = static_cast<double>(a.head_dim);
  a.windows.assign(a.layers, 0);
  a.rope = a.window_rope = read_hf_rope(text, text.child("rope_parameters"),
                                        {"rope_theta", "rope_scaling", default_rope_theta(text)});
  const Json unknown = unknown_rope_keys(config);
  for (const auto& [key, value] : unknown.items()) a.unknown_rope_keys[key] = value.dump();
  a.family->read_hf(text, a);
  require_sane(a, text.origin());
  note_unsupported(text, a);
  return a;
}

int64_t context_length(const HfConfig& config) {
  const HfConfig text = text_config(config);
  return text.with_defaults(family_of(text).names().hf_defaults)
      .positive("max_position_embeddings");
}

void write_hf_config(const Architecture& a, DType dtype, Json& config, Notes& notes) {
  const Family::Names& names = a.family->names();
  if (!a.unsupported.empty()) {
    fail("{} has no counterpart for {}. This model cannot be exported.", names.hf_class,
         join(a.unsupported, " or "));
  }
  config.erase("quantization_config");
  const Json before = config;
  // Without dense layers this member means nothing, so it stays as it was published.
  if (!a.has_experts(0) || !config.contains("intermediate_size"))
    config["intermediate_size"] = a.mlp;
  config.update({{"architectures", Json::array({names.hf_class})},
                 {"model_type", names.model_type},
                 {"hidden_size", a.embed},
                 {"num_hidden_layers", a.layers},
                 {"num_attention_heads", a.query_heads},
                 {"num_key_value_heads", a.kv_heads},
                 {"head_dim", a.head_dim},
                 {"vocab_size", a.vocab},
                 {"tie_word_embeddings", a.tied},
                 {"hidden_act", a.activation},
                 {"rms_norm_eps", a.epsilon},
                 {"dtype", name_of(dtype)},
                 {"torch_dtype", name_of(dtype)}});
  // A recorded scaling that we only pass through may have parameters that we do not read.
  if (is_one_of(a.rope.type, {"default", "linear", "llama3", "yarn"})) write_rope(a.rope, config);
  a.family->write_hf(a, config);

  keep_rope_parameters(before, config);
  keep_unknown_rope_keys({before, kHfConfigFile}, a.rope, config, notes);

  for (const Difference& lost : differences(a, architecture_from_hf({config, kHfConfigFile}))) {
    const std::string text = fmt::format("the checkpoint's {} is {}, but {} can only have {}.",
                                         lost.property, lost.first, names.hf_class, lost.second);
    const std::string known = a.family->disagreement(lost.property);
    if (known.empty()) fail("{} This model cannot be exported.", text);
    notes.warn(fmt::format("{} {}", text, known));
  }
}

Rope read_hf_rope(const HfConfig& config, const HfConfig& parameters, const RopeSpelling& old) {
  const HfConfig scaling = config.child(old.scaling_key);
  const double old_base = config.number(old.base_key, scaling.number("rope_theta", 0));
  Rope rope{parameters.number("rope_theta", old_base > 0 ? old_base : old.default_base)};
  if (old_base > 0 && old_base != rope.base) {
    fail(
        "{}: {} is {} but rope_parameters says {}, so transformers 4 and 5 would disagree. Make "
        "them equal.",
        config.origin(), old.base_key, old_base, rope.base);
  }
  read_scaling(config, scaling.json().empty() ? parameters : scaling, rope);
  return rope;
}

double default_rope_theta(const HfConfig& config) {
  return config.number("default rope_theta", 1e4);
}

Json rope_parameters(const Rope& rope) {
  Json parameters = rope_scaling(rope);
  parameters["rope_theta"] = rope.base;
  return parameters;
}

std::string read_activation(const HfConfig& config, const std::string& key,
                            const std::string& otherwise) {
  std::string name = config.text(key, otherwise);
  if (name == "swish") return "silu";
  if (name == "gelu_new" || name == "gelu_fast") return "gelu_pytorch_tanh";
  return name;
}

void read_layer_types(const HfConfig& config, Architecture& a) {
  const Strings types = config.list("layer_types");
  if (types.empty()) return;
  if (std::ssize(types) != a.layers) {
    fail("{}: layer_types lists {} layers but num_hidden_layers is {}. Make them agree.",
         config.origin(), types.size(), a.layers);
  }
  for (size_t layer = 0; layer < types.size(); ++layer) {
    if (!is_one_of(types[layer], {"full_attention", "sliding_attention"})) {
      fail("{}: layer_types has '{}', and each must be full_attention or sliding_attention.",
           config.origin(), types[layer]);
    }
    a.windows[layer] =
        types[layer] == "sliding_attention" ? config.positive("sliding_window", 0) : 0;
  }
}

void write_layer_types(const Architecture& a, Json& config) {
  Json& types = config["layer_types"] = Json::array();
  for (const int64_t window : a.windows)
    types.push_back(window > 0 ? "sliding_attention" : "full_attention");
}

void write_windows(const Architecture& a, Json& config) {
  if (a.widest_window() > 0) config["sliding_window"] = a.widest_window();
  write_layer_types(a, config);
}

double read_rotated_share(const HfConfig& config) {
  const std::string key = "partial_rotary_factor";
  const double share = config.child("rope_parameters").number(key, config.number(key, 1));
  if (share <= 0 || share > 1)
    fail("{}: {} is {}, and must be above 0 and at most 1.", config.origin(), key, share);
  return share;
}

Json whole_if_possible(double value) {
  return value == std::floor(value) ? Json(static_cast<int64_t>(value)) : Json(value);
}

}  // namespace tensorferry
