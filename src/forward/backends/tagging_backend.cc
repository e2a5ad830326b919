#include "forward/backends/tagging_backend.h"

#include <algorithm>

#include "model/family.h"

namespace tensorferry {
namespace {

// MaxText's name for the module that holds a weight: `wo` in decoder.layers.mlp.wo.kernel.
std::string module_of(const Param& param) {
  const std::string_view path = param.tensor->name;
  const std::string_view module = path.substr(0, path.rfind('.'));
  return std::string(module.substr(module.rfind('.') + 1));
}

// Only the fused kernels that keep their output for the backward pass name it.
bool tags_context(const Settings& settings) {
  const std::string kernel = settings.text("attention");
  const bool is_flash = kernel == "flash" ||
                        (kernel == "autoselected" && settings.integer("max_target_length") >= 128);
  return kernel == "cudnn_flash_jax" || (is_flash && settings.text("hardware") == "tpu");
}

void declare_attention(const Settings& settings, const RematTags& named, Strings& tags) {
  tags.insert(tags.end(), {"query_proj", "out_proj"});
  if (named.attention_out) tags.emplace_back("attention_out");
  if (tags_context(settings)) tags.emplace_back("context");
  if (named.one_kv_proj) {
    tags.emplace_back("kv_proj");
    return;
  }
  tags.insert(tags.end(), {"key_proj", "value_proj"});
  if (settings.text("attention_type") != "mla") {
    if (settings.flag("fused_qkv")) tags.emplace_back("qkv_proj");
    return;
  }
  tags.insert(tags.end(), {"kv_wa_proj", "mla_kv"});
  if (settings.integer("q_lora_rank") > 0) tags.insert(tags.end(), {"query_wa_proj", "mla_q"});
  if (settings.flag("use_indexer")) tags.emplace_back("indexer_cutoff_threshold");
}

bool has_only_routed_experts(const Architecture& a) {
  return std::all_of(a.layers.begin(), a.layers.end(), [](const LayerSpec& layer) {
    return layer.mlp == 0 && layer.experts->shared == 0;
  });
}

void declare_mlp(const Settings& settings, const std::optional<Model>& model, Strings& tags) {
  const bool has_experts = settings.integer("num_experts") > 1;
  tags.emplace_back("mlpwo");
  if (has_experts) {
    tags.insert(tags.end(), {"moe_mlpwi_0", "moe_mlpwi_1", "moe_mlpwo", "mlpwi_0"});
    if (!settings.flag("sparse_matmul")) tags.emplace_back("mlpwi_1");
  }
  if (has_experts && model && has_only_routed_experts(model->architecture)) return;
  if (settings.flag("fused_mlp") || settings.list("mlp_activations").size() == 1) {
    tags.emplace_back("mlpwi");
  } else {
    tags.insert(tags.end(), {"mlpwi_0", "mlpwi_1"});
  }
}

}  // namespace

void TaggingBackend::tag(const std::string& name, const Value& x, double times) {
  tags_[name] += times * bytes_of(x);
}

void TaggingBackend::enter_layer(const Value& stream) {
  input_bytes_ += bytes_of(stream);
  if (architecture_.family->maxtext.remat.layer_input) tag("decoder_layer_input", stream);
}

Value TaggingBackend::rms_norm(const Value& x, const std::optional<Param>& scale, double epsilon,
                               double offset) {
  Value y = HollowBackend::rms_norm(x, scale, epsilon, offset);
  if (architecture_.latent() == nullptr || !scale) return y;
  if (module_of(*scale) == "q_norm") tag("mla_q", y);
  if (module_of(*scale) == "kv_norm") tag("mla_kv", y);
  return y;
}

Value TaggingBackend::project(const Value& x, const Param& kernel,
                              const std::optional<Param>& bias) {
  static const std::map<std::string, std::string> names = {
      {"qkv_proj", "qkv_proj"}, {"wq_a", "query_wa_proj"}, {"wkv_a", "kv_wa_proj"},
      {"out", "out_proj"},      {"o_b_proj", "out_proj"},  {"wi", "mlpwi"},
      {"wi_0", "mlpwi_0"},      {"wi_1", "mlpwi_1"},       {"wo", "mlpwo"}};
  Value y = HollowBackend::project(x, kernel, bias);
  if (const auto name = names.find(module_of(kernel)); name != names.end()) tag(name->second, y);
  return y;
}

Value TaggingBackend::attend(const Value& query, const Value& key, const Value& value,
                             const Attention& how) {
  Value y = HollowBackend::attend(query, key, value, how);
  tag("query_proj", query);
  if (architecture_.family->maxtext.remat.one_kv_proj) {
    tag("kv_proj", key);
  } else {
    tag("key_proj", key);
    tag("value_proj", value);
  }
  if (tags_context(settings_)) tag("context", y);
  if (architecture_.family->maxtext.remat.attention_out) tag("attention_out", y);
  return y;
}

Value TaggingBackend::run_experts(const Value& x, const Value& router_input,
                                  const RoutedExperts& experts) {
  Value y = HollowBackend::run_experts(x, router_input, experts);
  // The rows that each token becomes: one for each of its experts, or without sparsity for all.
  const bool is_sparse = settings_.flag("sparse_matmul");
  const double capacity = settings_.number("capacity_factor");
  double rows = settings_.number("num_experts_per_tok");
  if (!is_sparse) rows = capacity > 0 ? rows * capacity : settings_.number("num_experts");
  const double inner =
      rows * static_cast<double>(experts.experts->mlp) / static_cast<double>(x.width());
  for (const char* name : {"moe_mlpwi_0", "moe_mlpwi_1", "mlpwi_0"}) tag(name, x, inner);
  if (!is_sparse) tag("mlpwi_1", x, inner);
  for (const char* name : {"moe_mlpwo", "mlpwo"}) tag(name, x, rows);
  return y;
}

Strings declared_tags(const Settings& settings, const std::optional<Model>& model) {
  Strings tags;
  // MaxText's test blocks have no family, and name nothing.
  if (is_one_of(settings.text("decoder_block"), {"simple", "simple_mlp"})) return tags;
  const Family* family = find_family(settings);
  const RematTags named = family != nullptr ? family->maxtext.remat : RematTags{};
  if (named.layer_input) tags.emplace_back("decoder_layer_input");
  declare_attention(settings, named, tags);
  declare_mlp(settings, model, tags);
  return tags;
}

}  // namespace tensorferry
