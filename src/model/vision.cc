#include "model/vision.h"

#include <algorithm>
#include <cmath>

#include "base/json.h"

namespace tensorferry {

bool is_tower(const std::string& name) {
  constexpr std::string_view kModules[] = {
      "vision_encoder",         "audio_encoder",         "vision_tower",
      "embed_vision",           "multi_modal_projector", "visual",
      "vision_model",           "mm_projector",          "mm_input_projection",
      "mm_soft_embedding_norm", "audio_input_projection"};
  // Every search for a tensor asks this, so the name is passed over only once.
  for (size_t dot = 1; dot < name.size(); ++dot) {
    if (name[dot] != '.') continue;
    const std::string_view before(name.data(), dot);
    for (const std::string_view module : kModules) {
      if (before.back() == module.back() && before.ends_with(module)) return true;
    }
  }
  return false;
}

VisionSpec read_maxtext_vision(const VisionTower& tower, const ModelSettings& settings) {
  VisionSpec spec;
  for (const VisionTower::Size& size : tower.sizes)
    spec.*size.member = settings.positive(size.maxtext);
  if (tower.default_rope_theta > 0) spec.rope_theta = settings.positive("rope_theta_for_vit"_key);
  if (tower.read_maxtext != nullptr) tower.read_maxtext(settings, spec);
  return spec;
}

void write_maxtext_vision(const VisionTower& tower, const VisionSpec& spec, SettingsWriter& out) {
  out.set("use_multimodal"_key, true);
  // An observed size whose tensor is missing stays as it is set, so that the tensor is blamed.
  for (const VisionTower::Size& size : tower.sizes) {
    if (spec.*size.member > 0) out.set(size.maxtext, spec.*size.member);
  }
  if (spec.rope_theta > 0) out.set("rope_theta_for_vit"_key, spec.rope_theta);
  if (tower.write_maxtext != nullptr) tower.write_maxtext(spec, out);
}

std::optional<VisionSpec> read_hf_vision(const Family& family, const HfConfig& config) {
  if (family.vision == nullptr) return std::nullopt;
  const VisionTower& tower = *family.vision;
  const HfConfig vision = config.child("vision_config");
  VisionSpec spec;
  for (const VisionTower::Size& size : tower.sizes)
    spec.*size.member = vision.positive(size.hf, size.hf_default);
  if (const auto usual = static_cast<double>(tower.default_rope_theta); usual > 0) {
    const double theta = vision.child("rope_parameters").number("rope_theta", usual);
    spec.rope_theta = std::llround(std::clamp(theta, 1.0, 0x1p31));
  }
  if (tower.read_hf != nullptr && !tower.read_hf(vision, spec)) return std::nullopt;
  return spec;
}

void write_hf_vision(const Architecture& a, Json text, Json& whole) {
  const Family& family = *a.family;
  Json& vision = whole["vision_config"];
  for (const VisionTower::Size& size : family.vision->sizes)
    vision[size.hf] = *a.vision.*size.member;
  // Versions of transformers differ on the other members of this one, so none is made needlessly.
  if (vision.contains("rope_parameters") ||
      a.vision->rope_theta != family.vision->default_rope_theta)
    vision["rope_parameters"]["rope_theta"] = static_cast<double>(a.vision->rope_theta);
  if (family.vision->write_hf != nullptr) family.vision->write_hf(*a.vision, vision);
  whole.update({{"architectures", Json::array({family.hf.multimodal_class})},
                {"model_type", family.hf.multimodal_model_type}});
  for (const char* key : {"dtype", "torch_dtype", "tie_word_embeddings"}) whole[key] = text[key];
  if (text.contains("eos_token_id")) whole.emplace("eos_token_id", text["eos_token_id"]);
  whole.erase("quantization_config");
  // MaxText has no audio tower, so transformers would make one of random numbers.
  if (whole.contains("audio_config")) whole["audio_config"] = nullptr;
  text.erase("architectures");
  whole["text_config"] = std::move(text);
}

Overrides observe_vision(const VisionTower::ExtentOf& extent_of) {
  SettingsWriter seen;
  for (const Family& family : families()) {
    if (family.vision == nullptr || !seen.values().empty()) continue;
    const VisionSpec spec = family.vision->observe(extent_of);
    if (spec.hidden_size > 0) write_maxtext_vision(*family.vision, spec, seen);
  }
  return seen.values();
}

std::string multimodal_name(const Family& family, const std::string& name, bool for_transformers4) {
  if (family.vision != nullptr && family.vision->multimodal_name != nullptr)
    return family.vision->multimodal_name(name, for_transformers4);
  if (is_tower(name)) return "model." + name;
  constexpr std::string_view kDecoder = "model.";
  return name.starts_with(kDecoder) ? "model.language_model." + name.substr(kDecoder.size()) : name;
}

}  // namespace tensorferry
