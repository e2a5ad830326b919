#include "convert/conversion.h"

#include <algorithm>

#include "base/error.h"
#include "base/interrupt.h"
#include "convert/lora_output.h"
#include "formats/orbax_directory.h"
#include "storage/staged_output.h"

namespace tensorferry {
namespace {

// Metadata up to this size is covered by the allowance above the budget.
constexpr int64_t kFreeMetadataBytes = 16 * kMiB;

bool holds_orbax_tree(const Path& folder, int depth) {
  if (depth == 0 || !is_folder(folder)) return false;
  const Strings names = list_folder(folder);
  return is_orbax_tree(folder) ||
         std::any_of(names.begin(), names.end(), [&](const std::string& name) {
           return holds_orbax_tree(folder / name, depth - 1);
         });
}

// `weight_dtype` is MaxText's way to say --dtype.
ConvertOptions with_weight_dtype(ConvertOptions options) {
  const auto setting = options.request.overrides.find("weight_dtype");
  if (setting == options.request.overrides.end()) return options;
  const DType dtype = parse_weight_dtype(setting->second, setting->first);
  if (options.dtype.value_or(dtype) != dtype) {
    fail("--dtype {} contradicts weight_dtype={}. Give one.", name_of(*options.dtype),
         setting->second);
  }
  options.dtype = dtype;
  return options;
}

Output plan_output(const ConvertOptions& options, Notes& notes) {
  refuse_other_adapters(options.request);
  const auto require_orbax_options_unused = [&] {
    if (options.compress || options.tree != TreeKind::kLinen) {
      fail("--compress and --tree are for MaxText output. Leave them out, or pass --to maxtext.");
    }
  };
  if (options.target == Target::kSafetensors) {
    require_orbax_options_unused();
    if (!adapter_path(options.request).empty()) {
      fail("--to safetensors merges no LoRA factors. Leave lora.lora_restore_path out.");
    }
    return flat_output(options, notes);
  }
  WeightTree tree = open_weights(options.source, notes);
  if (options.target ? options.target == Target::kMaxText : tree.side == Side::kHf) {
    return maxtext_output(std::move(tree), options, notes);
  }
  require_orbax_options_unused();
  if (options.target == Target::kPeft || has_only_lora_factors(tree)) {
    return peft_output(std::move(tree), options, notes);
  }
  return hf_output(std::move(tree), options, notes);
}

}  // namespace

Conversion::Conversion(ConvertOptions options, Notes& notes)
    : resident_at_start_(resident_bytes()),
      options_(with_weight_dtype(std::move(options))),
      output_(plan_output(options_, notes)),
      transfer_(std::move(output_.plan), notes) {
  check_destination(output_.path, output_.source_paths, true);
  if (is_folder(output_.path)) refuse_unrelated_folder();
  check_destination(output_.path, {}, replaces());
  Resources left = options_.resources;
  left.memory -= std::max<int64_t>(0, resident_bytes() - resident_at_start_ - kFreeMetadataBytes);
  schedule_ = make_schedule(transfer_.workload(), left);
}

// --force replaces an earlier output. It must not take a training run with it.
void Conversion::refuse_unrelated_folder() const {
  const Path& folder = output_.path;
  check_destination(folder, {options_.source}, true);
  for (const std::string& name : list_folder(folder)) {
    if (options_.target == Target::kSafetensors) {
      fail("{} is a folder, and --to safetensors writes one file. Name a file.", folder.string());
    }
    if (!is_one_of(name, {"0", "items", "model_params"}) && holds_orbax_tree(folder / name, 4)) {
      fail("{} holds other checkpoints ({}), so it is not replaced. Name a new folder.",
           folder.string(), name);
    }
  }
}

bool Conversion::replaces() const {
  return options_.force || (options_.into_existing_folder && is_folder(output_.path) &&
                            list_folder(output_.path).empty());
}

void Conversion::check_room() const {
  // What compression will save is not known, so it gets the benefit of the doubt.
  const int64_t needed = disk_needed() - (options_.compress ? plan().output_bytes() / 4 : 0);
  if (const int64_t free = free_space(output_.path); free < needed) {
    throw EnvironmentError(
        fmt::format("{} needs {} of disk, and {} is free. Make room, or write elsewhere.",
                    output_.path.string(), format_bytes(needed), format_bytes(free)));
  }
}

void Conversion::run(Notes& notes) {
  check_room();
  StagedOutput staged(output_.path, replaces());
  const std::unique_ptr<TensorWriter> writer = output_.open(staged.path(), plan().outputs);
  execute(transfer_.workload(), schedule_, staged.scratch_folder(), options_.resources.progress,
          [&](TaskContext& context) {
            const Transfer::Tile tile = transfer_.tile(context.task);
            writer->write(tile.output, tile.box, transfer_.compute(context),
                          context.workspace.spare);
          });
  writer->finish();
  output_.write_companions(staged.path());
  throw_if_interrupted();
  staged.commit();
  if (const Strings names = transfer_.overflowed(); !names.empty()) {
    notes.warn(
        fmt::format("values of {} are too large for the new type and became infinite. Use "
                    "bfloat16 or float32 to keep them.",
                    list_some(names)));
  }
}

}  // namespace tensorferry
