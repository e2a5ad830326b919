#include "weight_tree/quantization_config.h"

#include <algorithm>

#include "base/json.h"
#include "kernels/dequantize.h"

namespace tensorferry {
namespace {

HfConfig quantization_of(const HfConfig& config) {
  for (const HfConfig& place : {config, config.child("text_config")}) {
    for (const char* key : {"quantization_config", "compression_config"}) {
      if (place.has(key)) return place.child(key);
    }
  }
  return config.child("quantization_config");
}

[[noreturn]] void refuse_scheme(const HfConfig& where, const std::string& name) {
  fail("{}: the weights are quantised ({}), which is not supported. {}", where.origin(), name,
       kUseAnotherScheme);
}

Shape block_in(const HfConfig& config, const char* key) {
  Shape block = json_shape(member(config.json(), key), config.origin() + ": " + key);
  const auto is_sane = [](int64_t extent) { return extent > 0 && extent <= INT32_MAX; };
  if (block.size() != 2 || !std::ranges::all_of(block, is_sane)) {
    fail("{}: {} is {}. It must be two sizes, such as [128, 128].", config.origin(), key,
         format_shape(block));
  }
  return block;
}

// Without the key, transformers takes blocks of 128 by 128 and vLLM a scale for each tensor, so the
// scales must tell.
std::vector<QuantizationScheme> fp8_schemes(const HfConfig& config, const HfConfig& quantization) {
  const char* key = "weight_block_size";
  std::vector<QuantizationScheme> schemes;
  if (quantization.has(key)) {
    schemes.push_back({Coding::kFp8, block_in(quantization, key)});
  } else {
    if (!quantization.json().contains(key)) schemes.push_back({Coding::kFp8, {128, 128}});
    schemes.push_back({Coding::kFp8, {kWholeAxis, kWholeAxis}});
    schemes.push_back({Coding::kFp8, {1, kWholeAxis}});
  }
  if (quantization.text("expert_dtype", config.text("expert_dtype")) == "fp4" ||
      config.text("model_type") == "deepseek_v4")
    schemes.push_back({Coding::kFp4, {1, kMxfp4Group}});
  return schemes;
}

Shape compressed_block(const HfConfig& weights) {
  const bool has_groups = weights.number("group_size", 0) > 0;
  const char* implied = has_groups ? "group" : weights.has("group_size") ? "channel" : "tensor";
  const std::string strategy = lowercase(weights.text("strategy", implied));
  if (strategy == "tensor") return {kWholeAxis, kWholeAxis};
  if (strategy == "channel") return {1, kWholeAxis};
  if (strategy == "group") return {1, weights.positive("group_size")};
  if (strategy == "block") return block_in(weights, "block_structure");
  refuse_scheme(weights, "compressed-tensors with the strategy " + strategy);
}

QuantizationScheme compressed_scheme(const HfConfig& weights, const std::string& format) {
  const std::string type = lowercase(weights.text("type", "int"));
  const int64_t bits = weights.positive("num_bits", 8);
  const bool is_int4 = type == "int" && bits == 4 && format == "pack-quantized";
  const bool is_fp8 =
      type == "float" && bits == 8 && is_one_of(format, {"float-quantized", "naive-quantized"});
  if (!is_int4 && !is_fp8)
    refuse_scheme(weights, fmt::format("compressed-tensors' {}{} as {}", type, bits, format));
  if (!weights.flag("symmetric", true))
    refuse_scheme(weights, "compressed-tensors' asymmetric form, with weight_zero_point");
  // The order "weight" is undone before the model is saved.
  const Json& order = member(weights.json(), "actorder");
  if (order == true || order == "group" || order == "dynamic")
    refuse_scheme(weights, "compressed-tensors' reordered form, with weight_g_idx");
  return {is_int4 ? Coding::kInt4 : Coding::kFp8, compressed_block(weights), true};
}

std::vector<QuantizationScheme> compressed_schemes(const HfConfig& quantization) {
  if (!quantization.child("transform_config").child("config_groups").json().empty())
    refuse_scheme(quantization, "compressed-tensors with a transform_config");
  if (const std::string sparse = quantization.child("sparsity_config").text("format", "dense");
      sparse != "dense")
    refuse_scheme(quantization, "compressed-tensors' " + sparse);
  std::vector<QuantizationScheme> schemes;
  const HfConfig groups = quantization.child("config_groups");
  for (const auto& item : groups.json().items()) {
    const HfConfig group = groups.child(item.key());
    if (!group.has("weights")) continue;
    schemes.push_back(compressed_scheme(group.child("weights"),
                                        group.text("format", quantization.text("format"))));
  }
  if (schemes.empty() && !quantization.has("kv_cache_scheme"))
    refuse_scheme(quantization, "compressed-tensors without config_groups");
  return schemes;
}

}  // namespace

std::vector<QuantizationScheme> schemes_of(const HfConfig& config) {
  const HfConfig quantization = quantization_of(config);
  const bool is_bitsandbytes =
      quantization.flag("load_in_4bit") || quantization.flag("load_in_8bit");
  const std::string method = lowercase(
      quantization.text("quant_method", is_bitsandbytes ? "bitsandbytes" : "unnamed method"));
  if (method == "compressed-tensors") return compressed_schemes(quantization);
  if (!quantization.json().empty() && !is_one_of(method, {"fp8", "mxfp4"}))
    refuse_scheme(config, method);
  std::vector<QuantizationScheme> schemes = fp8_schemes(config, quantization);
  schemes.push_back({Coding::kMxfp4, {1, kMxfp4Group}});
  return schemes;
}

}  // namespace tensorferry
