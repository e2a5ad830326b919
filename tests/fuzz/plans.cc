#include "plans.h"

#include <tensorferry/convert.h>

#include <fstream>

#include "formats/safetensors/header.h"
#include "formats/safetensors/reader.h"
#include "model/family.h"
#include "model/hf_model.h"
#include "model/weights.h"
#include "plan/plan_limits.h"
#include "weight_tree/model_request.h"

namespace tensorferry::fuzz {
namespace {

// Larger plans are valid, and only slow.
constexpr int64_t kQuickWeights = 2000;
constexpr int64_t kQuickBytes = 8 * kGiB;

// One that is past the limit must be refused at once.
bool is_quick(int64_t bytes) { return bytes <= kQuickBytes || bytes > kMaxPlanBytes; }

void dry_run(ConvertOptions options) {
  Notes notes;
  options.destination = options.source.parent_path() / "output";
  options.resources.threads = 2;
  const Conversion conversion(options, notes);
  const int64_t bytes = conversion.estimate().bytes;
  // The tiles of a whole run are the outputs, with nothing lost or added.
  if (options.share.parts == 1 && bytes != conversion.plan().output_bytes()) std::abort();
}

Model model_of(const Path& config) {
  Model model;
  model.architecture = architecture_from_hf(HfConfig::read(config));
  model.form.vocab_rows = model.architecture.vocab;
  model.variant = model.architecture.family->hf.published;
  return model;
}

// False where the plan would be slow.
bool write_hollow_weights(const Model& model, Side side, const Path& file) {
  const std::vector<Weight> weights = weights_of(model);
  int64_t count = 0;
  for (const Weight& weight : weights) count += std::max<int64_t>(weight.experts, 1);
  if (count > kQuickWeights) return false;
  std::vector<TensorInfo> tensors;
  for (const auto& [name, shape] : blueprint_of(weights, side)) {
    checked_bytes(shape, size_of(DType::kBFloat16), name);
    tensors.push_back({name, DType::kBFloat16, shape});
  }
  std::vector<const TensorInfo*> listed;
  listed.reserve(tensors.size());
  for (const TensorInfo& tensor : tensors) listed.push_back(&tensor);
  const SafetensorsHeader header(listed);
  const int64_t size = header.offset_of(tensors.size());
  std::ofstream(file, std::ios::binary) << header.format(std::vector<uint32_t>(tensors.size()));
  std::error_code too_large;
  std::filesystem::resize_file(file, size, too_large);
  return !too_large && is_quick(size - header.offset_of(0));
}

}  // namespace

void plan_flat_copy(const Path& source, const Checkpoint& opened) {
  int64_t bytes = 0;
  for (const Tensor& tensor : opened.tensors) bytes += tensor.bytes();
  if (is_quick(bytes)) dry_run({.source = source, .target = Target::kSafetensors});
}

void plan_hollow_model(const Files& files) {
  ConvertOptions options{.source = lay_out(files)};
  Overrides& settings = options.request.overrides;
  if (files.contains("words")) settings = parse_overrides(split(files.at("words"), '\n'));
  const bool is_import = files.contains(kHfConfigFile);
  if (!is_import) settings.emplace("model_name", "qwen3-0.6b");
  const Model model = is_import ? model_of(options.source / kHfConfigFile)
                                : model_from_settings(settings_of(settings));
  if (!write_hollow_weights(model, is_import ? Side::kHf : Side::kMaxText,
                            options.source / kSafetensorsFile))
    return;
  if (files.contains("rescan")) options.target = Target::kMaxText;
  if (files.contains("part"))
    options.share = {.role = WorkShare::Role::kPart, .part = 1, .parts = 3};
  dry_run(std::move(options));
}

}  // namespace tensorferry::fuzz
