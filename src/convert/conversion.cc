#include "convert/conversion.h"

#include "base/error.h"
#include "base/interrupt.h"
#include "storage/staged_output.h"

namespace tensorferry {
namespace {

// Metadata up to this size is covered by the allowance above the budget.
constexpr int64_t kFreeMetadataBytes = 16 * kMiB;

void refuse_lora(const ModelRequest& request) {
  for (const Overrides* said : {&request.file, &request.overrides}) {
    for (const char* key : {"lora.lora_restore_path", "lora_input_adapters_path"}) {
      if (said->contains(key) && !is_one_of(said->at(key), {"", "null"})) {
        fail("{} is not supported. Merge the LoRA factors into the weights first.", key);
      }
    }
  }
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
  refuse_lora(options.request);
  const auto require_orbax_options_unused = [&] {
    if (options.compress || options.tree != TreeKind::kLinen) {
      fail("--compress and --tree are for MaxText output. Leave them out, or pass --to maxtext.");
    }
  };
  if (options.target == Target::kSafetensors) {
    require_orbax_options_unused();
    return flat_output(options, notes);
  }
  WeightTree tree = open_weights(options.source, notes);
  if (options.target ? options.target == Target::kMaxText : tree.side == Side::kHf) {
    return maxtext_output(std::move(tree), options, notes);
  }
  require_orbax_options_unused();
  return hf_output(std::move(tree), options, notes);
}

}  // namespace

Conversion::Conversion(ConvertOptions options, Notes& notes)
    : resident_at_start_(resident_bytes()),
      options_(with_weight_dtype(std::move(options))),
      output_(plan_output(options_, notes)),
      transfer_(std::move(output_.plan), notes) {
  check_destination(output_.path, output_.source_paths, replaces());
  Resources left = options_.resources;
  left.memory -= std::max<int64_t>(0, resident_bytes() - resident_at_start_ - kFreeMetadataBytes);
  schedule_ = make_schedule(transfer_.workload(), left);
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
