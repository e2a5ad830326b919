#include "rollout/rollout_file.h"

#include <tensorferry/convert.h>

#include <algorithm>

#include "base/error.h"
#include "formats/safetensors/writer.h"
#include "plan/delivery.h"
#include "rollout/rollout_plan.h"

namespace tensorferry {
namespace {

// --force replaces an earlier rollout. It must not take anything else with it.
void refuse_unrelated_folder(const Path& folder, bool is_one_file) {
  if (!is_folder(folder)) return;
  if (is_one_file) fail("{} is a folder. Name a file.", folder.string());
  for (const std::string& name : list_folder(folder)) {
    if (name.starts_with("model") && contains(name, ".safetensors")) continue;
    fail("{} holds other files ({}), so it is not replaced. Name a new folder.", folder.string(),
         name);
  }
}

}  // namespace

Plan tiled_within(Plan plan, int64_t memory) {
  choose_tiles(plan, Tiling::kOutputOrder, std::clamp(memory / 32, kMiB, kTileBytes));
  return plan;
}

void write_rollout(Plan plan, const Checkpoint& source, const std::string& settings,
                   const Path& destination, bool force, const Resources& resources, Notes& notes) {
  const bool is_one_file = destination.extension() == ".safetensors";
  const std::vector<Path> source_paths = source.sources();
  check_destination(destination, source_paths, force);
  refuse_unrelated_folder(destination, is_one_file);

  Transfer transfer(tiled_within(std::move(plan), resources.memory), notes);
  const auto open = [&](StagedOutput& staged, const std::vector<OutputTensor>& outputs) {
    return is_one_file ? write_safetensors_file(staged, outputs)
                       : write_safetensors_folder(staged, outputs, kShardBytes);
  };
  DeliveryRun(transfer,
              {.path = destination,
               .replace = force,
               .sources = source_paths,
               .options = settings,
               .open = open},
              notes)
      .run({resources}, notes);
  warn_of_overflow(transfer.overflowed(), notes);
}

}  // namespace tensorferry
