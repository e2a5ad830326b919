#include "plan/fingerprint.h"

#include "base/crypto.h"
#include "config/hf_config.h"
#include "formats/orbax_directory.h"

namespace tensorferry {
namespace {

constexpr size_t kFingerprintDigits = 32;

void put(std::string& text, const TensorInfo& tensor) {
  text += tensor.name + '\0' + std::string(name_of(tensor.dtype)) + format_shape(tensor.shape);
}

void put(std::string& text, const Placement& placement) {
  for (const std::vector<size_t>& axes : placement.axes)
    text += format_shape({axes.begin(), axes.end()});
  text += format_shape(placement.origin) + format_shape(placement.pitches);
}

}  // namespace

std::string versions_of(const std::vector<Path>& sources) {
  std::string text;
  for (const Path& source : sources) {
    // A model's folder also holds files that have no bearing. Its weights are listed one by one.
    const bool is_model_folder = is_folder(source) && !is_orbax_tree(source);
    const Path read = is_model_folder ? source / kHfConfigFile : source;
    for (const std::string& name : files_below(read))
      text += name + '\0' + file_version(name.empty() ? read : read / name) + '\n';
    if (is_remote(source)) text += source;
  }
  return text;
}

std::string fingerprint_of(const Plan& plan, const std::string& rest) {
  std::string digest = sha256(TENSORFERRY_VERSION + rest);
  for (size_t i = 0; i < plan.outputs.size(); ++i) {
    std::string text = digest + format_shape(plan.outputs[i].tile);
    put(text, plan.outputs[i]);
    for (const Move& move : plan.moves[i]) {
      put(text, plan.sources[move.source]);
      put(text, move.from);
      put(text, move.to);
      text += format_shape(move.block) + static_cast<char>(move.arithmetic.op);
      text.append(reinterpret_cast<const char*>(&move.arithmetic.constant), sizeof(float));
    }
    digest = sha256(text);
  }
  return digest.substr(0, kFingerprintDigits);
}

}  // namespace tensorferry
