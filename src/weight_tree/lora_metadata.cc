#include "weight_tree/lora_metadata.h"

#include "base/json.h"
#include "formats/orbax/directory.h"

namespace tensorferry {

HfConfig recorded_lora_settings(const Checkpoint& checkpoint) {
  const Path& tree = checkpoint.path;
  for (const Path& file : {tree / kStepMetadataFile, tree.parent_path() / kStepMetadataFile,
                           tree / kTreeMetadataFile}) {
    if (checkpoint.format != Format::kOrbax || !is_file(file)) continue;
    HfConfig lora = HfConfig::read(file).child("custom_metadata").child("lora");
    if (!lora.json().empty()) return lora;
  }
  return {Json::object(), ""};
}

}  // namespace tensorferry
