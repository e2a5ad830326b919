#include "weight_tree/quantization.h"

#include <algorithm>

#include "base/json.h"
#include "formats/quantized/quantized.h"
#include "kernels/dequantize.h"

namespace tensorferry {
namespace {

constexpr std::string_view kFp8Scales = "_scale_inv";
constexpr std::string_view kMxfp4Codes = "_blocks";
constexpr std::string_view kMxfp4Scales = "_scales";
constexpr const char* kUseAnother =
    "Only FP8 with block scales and MXFP4 are read: use one of those, or the unquantised model.";
constexpr const char* kDownloadAgain =
    "Download the model again, and check that config.json belongs to it.";

// Schemes by the tensor that gives them away.
constexpr std::pair<std::string_view, std::string_view> kOtherSchemes[] = {
    {".g_idx", "GPTQ"},
    {".qweight", "GPTQ or AWQ"},
    {".absmax", "bitsandbytes"},
    {".SCB", "bitsandbytes"},
    {".weight_packed", "compressed-tensors"},
    {".weight_scale_2", "NVFP4"},
    {".weight_scale", "per-tensor or per-channel scales"},
    {".kernel_scale", "MaxText's FP8"},
    {".qrhs.", "AQT"},
    {"AqtDotGeneral", "AQT"},
    {"AqtEinsum", "AQT"},
    {".qvalue", "Qwix"}};

HfConfig quantization_of(const HfConfig& config) {
  const char* key = "quantization_config";
  return (config.has(key) ? config : config.child("text_config")).child(key);
}

Shape block_size(const HfConfig& quantization) {
  const char* key = "weight_block_size";
  if (!quantization.has(key)) return {128, 128};
  Shape block = json_shape(quantization.json()[key], quantization.origin() + ": " + key);
  const auto is_sane = [](int64_t extent) { return extent > 0 && extent <= INT32_MAX; };
  if (block.size() != 2 || !std::all_of(block.begin(), block.end(), is_sane)) {
    fail("{}: {} is {}. It must be two sizes, such as [128, 128].", quantization.origin(), key,
         format_shape(block));
  }
  return block;
}

Shape block_size(const WeightTree& tree) {
  const Path file = tree.checkpoint.folder() / kHfConfigFile;
  const HfConfig config = is_present(file) ? HfConfig::read(file) : HfConfig(Json::object(), "");
  require_known_quantization(config);
  return block_size(quantization_of(config));
}

std::string without(const std::string& name, std::string_view ending) {
  return name.substr(0, name.size() - ending.size());
}

bool is_mxfp4(const std::string& name, const Tensor& tensor) {
  return name.ends_with(kMxfp4Codes) && tensor.dtype == DType::kUInt8 && tensor.shape.size() >= 3 &&
         tensor.shape.back() == kMxfp4Group / 2;
}

bool is_fp8(const Tensor& tensor) {
  return tensor.dtype == DType::kFloat8E4M3 && tensor.shape.size() >= 2;
}

std::string scales_name(const std::string& name, const Tensor& codes) {
  return is_fp8(codes) ? name + std::string(kFp8Scales)
                       : without(name, kMxfp4Codes) + std::string(kMxfp4Scales);
}

bool has_one_scale(const Quantized& parts) {
  return !parts.is_mxfp4() && element_count(parts.scales.shape) == 1;
}

// Empty if the scales fit the codes.
std::string scales_problem(const Quantized& parts) {
  const DType type = parts.scales.dtype;
  const bool is_exponent = type == DType::kUInt8 || type == DType::kFloat8E8M0;
  if (!is_exponent && (parts.is_mxfp4() || !is_float(type))) {
    return fmt::format("is {}, which is no type for scales", name_of(type));
  }
  if (parts.scales.shape == parts.expected_scales()) return "";
  if (has_one_scale(parts)) return "is a single number, so this is per-tensor FP8";
  return fmt::format("is {}, but {} of {} in {} needs {}", format_shape(parts.scales.shape),
                     parts.codes.name, format_shape(parts.codes.shape),
                     parts.is_mxfp4() ? "MXFP4" : "blocks of " + format_shape(parts.block),
                     format_shape(parts.expected_scales()));
}

std::optional<QuantizationProblem> other_scheme(const WeightTree& tree) {
  const std::pair<std::string_view, std::string_view>* best = std::end(kOtherSchemes);
  const Tensor* witness = nullptr;
  for (const auto& [name, tensor] : tree.tensors) {
    if (name.ends_with(".weight")) continue;
    for (const auto* scheme = kOtherSchemes; scheme < best; ++scheme) {
      if (!contains(name, scheme->first) || name.ends_with(kFp8Scales)) continue;
      best = scheme;
      witness = &tensor;
    }
  }
  if (witness == nullptr) return std::nullopt;
  return {{witness->name,
           fmt::format("shows that the weights are quantised with {}, which is not supported",
                       best->second),
           tree.side == Side::kHf ? kUseAnother : "Use the unquantised checkpoint."}};
}

std::optional<QuantizationProblem> unpaired(const WeightTree& tree, const std::string& name,
                                            const Tensor& tensor) {
  if (is_fp8(tensor) || is_mxfp4(name, tensor)) {
    const Tensor* scales = tree.find(scales_name(name, tensor));
    if (scales == nullptr) {
      return {{tensor.name,
               fmt::format("is quantised as {}, but its scales ({}) are missing",
                           is_fp8(tensor) ? "FP8" : "MXFP4", scales_name(tensor.name, tensor)),
               kDownloadAgain}};
    }
    const Quantized parts{tensor, *scales, is_fp8(tensor) ? block_size(tree) : Shape{}};
    const std::string text = scales_problem(parts);
    if (text.empty()) {
      return {{tensor.name, "stands beside an unquantised copy of itself", "Remove one of them."}};
    }
    return {{scales->name, text, has_one_scale(parts) ? kUseAnother : kDownloadAgain}};
  }
  const Tensor* weight =
      name.ends_with(kFp8Scales) ? tree.find(without(name, kFp8Scales)) : nullptr;
  if (weight == nullptr) return std::nullopt;
  if (size_of(weight->dtype) == 1) {
    return {{weight->name,
             fmt::format("is quantised as {} of {}, which is not supported", name_of(weight->dtype),
                         format_shape(weight->shape)),
             kUseAnother}};
  }
  return {{tensor.name,
           fmt::format("is a scale, but {} is {} and not FP8, so it may never have been applied",
                       weight->name, name_of(weight->dtype)),
           "Convert again from the FP8 original."}};
}

}  // namespace

void require_known_quantization(const HfConfig& config) {
  const HfConfig quantization = quantization_of(config);
  if (quantization.json().empty()) return;
  const bool is_bitsandbytes =
      quantization.flag("load_in_4bit") || quantization.flag("load_in_8bit");
  std::string method = lowercase(
      quantization.text("quant_method", is_bitsandbytes ? "bitsandbytes" : "unnamed method"));
  if (method == "mxfp4") return;
  if (method == "fp8") {
    // transformers takes an absent block size for 128 by 128, and a null one for the whole tensor.
    const char* key = "weight_block_size";
    if (quantization.has(key) || !quantization.json().contains(key)) {
      block_size(quantization);
      return;
    }
    method = "per-tensor FP8";
  }
  fail("{}: the weights are quantised ({}), which is not supported. {}", config.origin(), method,
       kUseAnother);
}

void dequantize(WeightTree& tree) {
  if (tree.side != Side::kHf) return;
  Shape block;
  for (auto* tensors : {&tree.tensors, &tree.vision, &tree.hf_only}) {
    for (auto entry = tensors->begin(); entry != tensors->end(); ++entry) {
      auto& [name, codes] = *entry;
      const bool fp8 = is_fp8(codes);
      if (!fp8 && !is_mxfp4(name, codes)) continue;
      const auto scales = tensors->find(scales_name(name, codes));
      if (scales == tensors->end()) continue;
      if (fp8 && block.empty()) block = block_size(tree);
      const Quantized parts{codes, scales->second, fp8 ? block : Shape{}};
      if (!scales_problem(parts).empty() || (!fp8 && tensors->contains(without(name, kMxfp4Codes))))
        continue;
      tensors->erase(scales);
      if (fp8) {
        codes = dequantized(codes.name, parts);
        continue;
      }
      auto renamed = tensors->extract(entry);
      renamed.key() = without(renamed.key(), kMxfp4Codes);
      renamed.mapped() = dequantized(without(renamed.mapped().name, kMxfp4Codes), parts);
      entry = tensors->insert(std::move(renamed)).position;
    }
  }
}

std::optional<QuantizationProblem> quantization_problem(const WeightTree& tree) {
  if (auto problem = other_scheme(tree)) return problem;
  for (const auto& [name, tensor] : tree.tensors) {
    if (tree.side != Side::kHf) break;
    if (auto problem = unpaired(tree, name, tensor)) return problem;
  }
  return std::nullopt;
}

}  // namespace tensorferry
