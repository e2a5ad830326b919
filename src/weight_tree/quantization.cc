#include "weight_tree/quantization.h"

#include <algorithm>
#include <cstring>

#include "base/json.h"
#include "formats/quantized/fp8_kernel.h"
#include "formats/read_box.h"
#include "kernels/dequantize.h"
#include "model/blocks/fp8_scales.h"
#include "weight_tree/quantization_config.h"

namespace tensorferry {
namespace {

using Tensors = std::map<std::string, Tensor>;

constexpr std::string_view kPackedCodes = "_packed";
constexpr std::string_view kMxfp4Codes = "_blocks";
constexpr std::string_view kWeight = "weight";
constexpr const char* kDownloadAgain =
    "Download the model again, and check that config.json belongs to it.";

// Schemes by the tensor that gives them away.
constexpr std::pair<std::string_view, std::string_view> kOtherSchemes[] = {
    {".g_idx", "GPTQ"},
    {".qweight", "GPTQ or AWQ"},
    {".absmax", "bitsandbytes"},
    {".SCB", "bitsandbytes"},
    {".weight_g_idx", "reordered groups"},
    {".weight_zero_point", "an asymmetric form"},
    {".weight_scale_2", "NVFP4"},
    {".weight_global_scale", "NVFP4"},
    {".qrhs.", "AQT"},
    {"AqtDotGeneral", "AQT"},
    {"AqtEinsum", "AQT"},
    {".qvalue", "Qwix"}};

std::vector<QuantizationScheme> schemes_in(const WeightTree& tree) {
  const Path file = tree.checkpoint.folder() / kHfConfigFile;
  return schemes_of(is_present(file) ? HfConfig::read(file) : HfConfig(Json::object(), ""));
}

std::string without(const std::string& name, std::string_view ending) {
  return name.ends_with(ending) ? name.substr(0, name.size() - ending.size()) : name;
}

// What the tensor's type and name say of it, whatever the config does.
std::optional<Coding> coding_of(const std::string& name, const Tensor& tensor) {
  if (tensor.shape.size() < 2) return std::nullopt;
  if (tensor.dtype == DType::kFloat8E4M3) return Coding::kFp8;
  if (tensor.dtype == DType::kInt32 && name.ends_with(kPackedCodes)) return Coding::kInt4;
  if (tensor.dtype == DType::kInt8) return Coding::kFp4;
  const bool is_mxfp4 = tensor.dtype == DType::kUInt8 && name.ends_with(kMxfp4Codes) &&
                        tensor.shape.size() >= 3 && tensor.shape.back() == kMxfp4Group / 2;
  return is_mxfp4 ? std::optional(Coding::kMxfp4) : std::nullopt;
}

std::string weight_name(const std::string& codes) {
  return without(without(codes, kPackedCodes), kMxfp4Codes);
}

// The names that a weight's scales may have, the usual one first.
Strings scales_names(const std::string& weight, Coding coding) {
  if (coding == Coding::kMxfp4) return {weight + "_scales"};
  if (coding == Coding::kInt4) return {weight + "_scale"};
  return {weight + "_scale_inv", weight + "_scale", without(weight, kWeight) + "scale"};
}

const Tensor* find_scales(const Tensors& tensors, const std::string& weight, Coding coding,
                          std::string* found_name = nullptr) {
  for (const std::string& name : scales_names(weight, coding)) {
    const auto found = tensors.find(name);
    if (found == tensors.end()) continue;
    if (found_name != nullptr) *found_name = name;
    return &found->second;
  }
  return nullptr;
}

// For the few small tensors that say something of the codes.
std::string bytes_of(const Tensor& tensor) {
  require_at_most(tensor.bytes(), kMaxMetadataBytes, "bytes", tensor.name);
  std::string bytes(tensor.bytes(), 0);
  Notes unheard;
  read_box(tensor, Box::whole(tensor.shape), reinterpret_cast<std::byte*>(bytes.data()), 1,
           unheard);
  return bytes;
}

// Groups that fill their words leave no doubt, which spares a large mixture a read for each expert.
int64_t columns_of_int4(const Tensors& tensors, const std::string& weight, int64_t padded,
                        int64_t group) {
  const auto shape = tensors.find(weight + "_shape");
  if ((group != kWholeAxis && group % 8 == 0) || shape == tensors.end()) return padded;
  const int64_t size = size_of(shape->second.dtype);
  const std::string bytes = bytes_of(shape->second);
  int64_t columns = 0;
  if (size <= 8 && !bytes.empty()) std::memcpy(&columns, &bytes[bytes.size() - size], size);
  return columns <= padded && columns > padded - 8 ? columns : padded;
}

Quantized parts_under(const QuantizationScheme& scheme, const Tensors& tensors,
                      const std::string& weight, const Tensor& codes, const Tensor& scales) {
  Quantized parts{codes, scales, scheme.coding, unpacked_shape(codes.shape, scheme.coding),
                  scheme.block};
  if (scheme.coding == Coding::kInt4)
    parts.shape.back() = columns_of_int4(tensors, weight, parts.shape.back(), scheme.block[1]);
  for (const size_t k : {0, 1}) {
    if (parts.block[k] == kWholeAxis)
      parts.block[k] = std::max<int64_t>(parts.shape[parts.shape.size() - 2 + k], 1);
  }
  const bool is_narrow = scales.dtype == DType::kFloat16 || scales.dtype == DType::kBFloat16;
  if (scheme.has_type_of_scales && (is_narrow || scales.dtype == DType::kFloat32))
    parts.dtype = scales.dtype;
  return parts;
}

// Empty if the scales fit the codes.
std::string scales_problem(const Quantized& parts, const QuantizationScheme& scheme) {
  const DType type = parts.scales.dtype;
  const bool is_fp4 = parts.coding == Coding::kFp4 || parts.coding == Coding::kMxfp4;
  const bool is_exponent = type == DType::kUInt8 || type == DType::kFloat8E8M0;
  if (!is_exponent && (is_fp4 || !is_float(type)))
    return fmt::format("is {}, which is no type for scales", name_of(type));
  if (parts.coding != Coding::kFp8 && parts.shape.back() % parts.block[1] != 0) {
    return fmt::format("is for groups of {}, which do not divide the {} columns of {}",
                       parts.block[1], parts.shape.back(), parts.codes.name);
  }
  // Writers differ on the last axes of a scale for each tensor or channel.
  const auto significant = [&](Shape shape) {
    while (scheme.block[1] == kWholeAxis && !shape.empty() && shape.back() == 1) shape.pop_back();
    return shape;
  };
  if (significant(parts.scales.shape) == significant(parts.expected_scales())) return "";
  return fmt::format("is {}, but {} of {} in blocks of {} needs {}",
                     format_shape(parts.scales.shape), parts.codes.name, format_shape(parts.shape),
                     format_shape(parts.block), format_shape(parts.expected_scales()));
}

// The codes with their scales under the first scheme that fits, or else what is wrong with them.
struct Pairing {
  std::optional<Quantized> parts;
  std::string scales_name;
  QuantizationProblem problem;
};

Pairing pair_up(const Tensors& tensors, const std::string& name, const Tensor& codes, Coding coding,
                const std::vector<QuantizationScheme>& schemes) {
  Pairing pairing;
  const std::string weight = weight_name(name);
  const Tensor* scales = find_scales(tensors, weight, coding, &pairing.scales_name);
  for (const QuantizationScheme& scheme : schemes) {
    if (scheme.coding != coding) continue;
    if (scales == nullptr) {
      const Strings names = scales_names(weight_name(codes.name), coding);
      const size_t own = coding == Coding::kFp8 && scheme.has_type_of_scales ? 1 : 0;
      return {.problem = {codes.name,
                          fmt::format("is quantised as {}, but its scales ({}) are missing",
                                      name_of(coding), names[own]),
                          kDownloadAgain}};
    }
    Quantized parts = parts_under(scheme, tensors, weight, codes, *scales);
    const std::string text = scales_problem(parts, scheme);
    if (text.empty() && weight != name && tensors.contains(weight)) {
      return {.problem = {codes.name, "stands beside an unquantised copy of itself",
                          "Remove one of them."}};
    }
    if (text.empty()) return {std::move(parts), pairing.scales_name};
    if (pairing.problem.text.empty()) pairing.problem = {scales->name, text, kDownloadAgain};
  }
  if (!pairing.problem.text.empty()) return pairing;
  const std::string held = coding == Coding::kInt4 ? "compressed-tensors' packed integers"
                                                   : std::string(name_of(codes.dtype));
  return {.problem = {codes.name,
                      fmt::format("holds {} of {}, which config.json describes no scheme for", held,
                                  format_shape(codes.shape)),
                      kUseAnotherScheme}};
}

// Scales of activations and of the KV cache say how to compute with the weights, and not what they
// are.
bool is_for_activations(const std::string& name) {
  return name.ends_with("_scale") &&
         is_one_of(name.substr(name.rfind('.') + 1),
                   {"input_scale", "output_scale", "activation_scale", "kv_scale", "k_scale",
                    "v_scale", "q_scale", "prob_scale"});
}

// Older writers save zero points for symmetric weights too.
void drop_companions(const std::string& weight, Tensors& tensors) {
  tensors.erase(weight + "_shape");
  for (const std::string& name :
       {weight + "_zero_point", without(weight, kWeight) + "input_zero_point"}) {
    const auto found = tensors.find(name);
    if (found != tensors.end() &&
        bytes_of(found->second).find_first_not_of('\0') == std::string::npos)
      tensors.erase(found);
  }
}

std::optional<QuantizationProblem> other_scheme(const WeightTree& tree) {
  const std::pair<std::string_view, std::string_view>* best = std::end(kOtherSchemes);
  const Tensor* witness = nullptr;
  for (const auto& [name, tensor] : tree.tensors) {
    if (name.ends_with(".weight")) continue;
    for (const auto* scheme = kOtherSchemes; scheme < best; ++scheme) {
      if (!contains(name, scheme->first)) continue;
      best = scheme;
      witness = &tensor;
    }
  }
  if (witness == nullptr) return std::nullopt;
  return {{witness->name,
           fmt::format("shows that the weights are quantised with {}, which is not supported",
                       best->second),
           tree.side == Side::kHf ? kUseAnotherScheme : "Use the unquantised checkpoint."}};
}

std::optional<QuantizationProblem> stray_scales(const WeightTree& tree, const std::string& name,
                                                const Tensor& tensor) {
  const std::string owner = without(without(name, "_inv"), "_scale");
  const Tensor* weight = owner != name ? tree.find(owner) : nullptr;
  if (weight == nullptr || coding_of(owner, *weight)) return std::nullopt;
  if (size_of(weight->dtype) == 1) {
    return {{weight->name,
             fmt::format("is quantised as {} of {}, which is not supported", name_of(weight->dtype),
                         format_shape(weight->shape)),
             kUseAnotherScheme}};
  }
  return {{tensor.name,
           fmt::format("is a scale, but {} is {} and not FP8, so it may never have been applied",
                       weight->name, name_of(weight->dtype)),
           "Convert again from the FP8 original."}};
}

// Of MaxText's kernels. Empty if the scales fit the codes.
std::string kernel_problem(const Tensor& codes, const Tensor* scales) {
  if (scales == nullptr)
    return fmt::format("is FP8, but its scales ({}) are missing", kFp8ScaleSuffix);
  if (scales->shape.size() < codes.shape.size()) {
    return fmt::format("has scales of {}, one for each whole matrix, which is not supported",
                       format_shape(scales->shape));
  }
  const auto divides = [](int64_t blocks, int64_t extent) {
    return blocks > 0 && extent > 0 && extent % blocks == 0;
  };
  if (is_plain_float(scales->dtype) && !codes.shape.empty() &&
      std::ranges::equal(scales->shape, codes.shape, divides))
    return "";
  return fmt::format("is {}, which its scales, {} of {}, do not divide into blocks",
                     format_shape(codes.shape), name_of(scales->dtype),
                     format_shape(scales->shape));
}

void dequantize_kernels(WeightTree& tree) {
  const auto cache = std::make_shared<ScaleCache>();
  for (auto& [name, tensor] : tree.tensors) {
    if (tensor.dtype != DType::kFloat8E4M3 || !tensor.storage) continue;
    const Tensor* scales = tree.find(name + kFp8ScaleSuffix);
    if (!kernel_problem(tensor, scales).empty()) continue;
    tensor = dequantized_kernel(tensor, *scales, cache);
    tree.tensors.erase(name + kFp8ScaleSuffix);
  }
}

std::optional<QuantizationProblem> unpaired_kernel(const WeightTree& tree) {
  for (const auto& [name, tensor] : tree.tensors) {
    if (tensor.dtype == DType::kFloat8E4M3) {
      return {{tensor.name, kernel_problem(tensor, tree.find(name + kFp8ScaleSuffix)),
               "Use a checkpoint whose FP8 kernels each have a scale for every block or channel."}};
    }
    if (!name.ends_with(".kernel_scale") && !contains(name, ".wi_") && !contains(name, ".wo_"))
      continue;
    if (auto problem = stray_scales(tree, name, tensor)) return problem;
  }
  return std::nullopt;
}

}  // namespace

void require_known_quantization(const HfConfig& config) { schemes_of(config); }

void dequantize(WeightTree& tree) {
  if (tree.side == Side::kMaxText) return dequantize_kernels(tree);
  std::optional<std::vector<QuantizationScheme>> schemes;
  for (Tensors* tensors : {&tree.tensors, &tree.vision, &tree.hf_only}) {
    for (auto entry = tensors->begin(); entry != tensors->end(); ++entry) {
      const std::optional<Coding> coding = coding_of(entry->first, entry->second);
      if (!coding || find_scales(*tensors, weight_name(entry->first), *coding) == nullptr) continue;
      if (!schemes) schemes = schemes_in(tree);
      const Pairing pairing = pair_up(*tensors, entry->first, entry->second, *coding, *schemes);
      if (!pairing.parts) continue;
      tensors->erase(pairing.scales_name);
      auto weight = tensors->extract(entry);
      weight.key() = weight_name(weight.key());
      weight.mapped() = dequantized(weight_name(weight.mapped().name), *pairing.parts);
      drop_companions(weight.key(), *tensors);
      entry = tensors->insert(std::move(weight)).position;
    }
  }
  std::erase_if(tree.tensors, [&](const auto& entry) {
    if (!is_for_activations(entry.first)) return false;
    tree.checkpoint.filtered_out.push_back(entry.second.name);
    return true;
  });
}

bool has_quantized_weights(const WeightTree& tree) {
  return std::ranges::any_of(
      tree.tensors, [](const auto& entry) { return as_quantized(entry.second) != nullptr; });
}

std::optional<StoredFp8> stored_fp8(const WeightTree& tree) {
  std::optional<StoredFp8> found;
  for (const auto& [name, tensor] : tree.tensors) {
    const QuantizedStorage* storage = as_quantized(tensor);
    if (storage == nullptr || storage->scales().coding != Coding::kFp8) continue;
    const BlockScales scales = storage->scales();
    // A scale for each channel or tensor spans whole axes, and no others.
    bool spans_whole_axes = true;
    for (size_t axis = 0; axis < scales.block.size(); ++axis)
      spans_whole_axes &= scales.block[axis] == 1 || scales.block[axis] == tensor.shape[axis];
    const auto wide = std::ranges::count_if(scales.block, [](int64_t size) { return size > 1; });
    const bool has_channels =
        spans_whole_axes && wide == 1 && (tree.side == Side::kHf || !name.ends_with(".kernel"));
    if (has_channels) {
      found = {Fp8Scheme::kChannels};
    } else {
      const int64_t size = std::ranges::max(scales.block);
      return StoredFp8{Fp8Scheme::kBlocks, spans_whole_axes ? kFp8BlockSize : size};
    }
  }
  return found;
}

std::optional<QuantizationProblem> quantization_problem(const WeightTree& tree) {
  if (auto problem = other_scheme(tree)) return problem;
  if (tree.side == Side::kMaxText) return unpaired_kernel(tree);
  for (const auto& [name, tensor] : tree.tensors) {
    if (const std::optional<Coding> coding = coding_of(name, tensor))
      return pair_up(tree.tensors, name, tensor, *coding, schemes_in(tree)).problem;
    if (auto problem = stray_scales(tree, name, tensor)) return problem;
  }
  return std::nullopt;
}

}  // namespace tensorferry
