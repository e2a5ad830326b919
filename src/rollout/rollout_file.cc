#include "rollout/rollout_file.h"

#include <algorithm>

#include "base/error.h"
#include "base/interrupt.h"
#include "formats/safetensors_writer.h"
#include "plan/transfer.h"
#include "rollout/rollout_plan.h"
#include "storage/staged_output.h"

namespace tensorferry {
namespace {

constexpr int64_t kFileBytes = 5'000'000'000;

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

void write_rollout(Plan plan, const Checkpoint& source, const Path& destination, bool force,
                   const Resources& resources, Notes& notes) {
  const bool is_one_file = destination.extension() == ".safetensors";
  std::vector<Path> source_paths = source.files;
  source_paths.push_back(source.path);
  check_destination(destination, source_paths, force);
  refuse_unrelated_folder(destination, is_one_file);

  Transfer transfer(tiled_within(std::move(plan), resources.memory), notes);
  const Schedule schedule = make_schedule(transfer.workload(), resources);
  const int64_t needed = transfer.plan().output_bytes() + schedule.peak_scratch();
  if (const int64_t free = free_space(destination); free < needed) {
    throw EnvironmentError(
        fmt::format("{} needs {} of disk, and {} is free. Make room, or write elsewhere.",
                    destination.string(), format_bytes(needed), format_bytes(free)));
  }

  StagedOutput staged(destination, force);
  const std::vector<OutputTensor>& outputs = transfer.plan().outputs;
  const std::unique_ptr<TensorWriter> writer =
      is_one_file ? write_safetensors_file(staged.path(), outputs)
                  : write_safetensors_folder(staged.path(), outputs, kFileBytes);
  execute(transfer.workload(), schedule, staged.scratch_folder(), resources.progress,
          [&](TaskContext& context) {
            const Transfer::Tile tile = transfer.tile(context.task);
            writer->write(tile.output, tile.box, transfer.compute(context),
                          context.workspace.spare);
          });
  writer->finish();
  throw_if_interrupted();
  staged.commit();
  warn_of_overflow(transfer.overflowed(), notes);
}

}  // namespace tensorferry
