#include "commands/convert.h"

#include <algorithm>

#include "base/json.h"
#include "commands/mistyped_path.h"
#include "model/blocks/fp8_scales.h"
#include "plan/fp8_forms.h"
#include "storage/location.h"

namespace tensorferry {
namespace {

// The position of the option's value among `choices`.
size_t choose(const std::string& text, std::string_view option, const Strings& choices) {
  const auto found = std::find(choices.begin(), choices.end(), lowercase(text));
  if (found == choices.end())
    fail("{} must be one of {}, not '{}'.", option, join(choices, ", "), text);
  return found - choices.begin();
}

}  // namespace

Strings target_names() { return {"hf", "maxtext", "safetensors", "peft"}; }
Strings tree_names() { return {"linen", "nnx-sft", "nnx-rl", "tunix"}; }

void set_dtype(const std::string& text, std::string_view option, ConvertOptions& options) {
  if (is_fp8_name(text)) {
    options.request.overrides["weight_dtype"] = name_of(DType::kFloat8E4M3);
  } else {
    options.dtype = parse_weight_dtype(text, option);
  }
}

ConvertOptions convert_options(const ConvertArguments& arguments, Notes& notes) {
  ConvertOptions options;
  options.source = user_path(arguments.path.value_or(""));
  options.destination = user_path(arguments.destination.value_or(""));
  options.request = checkpoint_request(arguments, notes);
  if (arguments.to) {
    options.target = static_cast<Target>(choose(*arguments.to, "--to", target_names()));
  } else if (lowercase(options.destination.extension().string()) == ".safetensors") {
    fail(
        "{} looks like one file, but a model is written as a folder. Pass --to safetensors for the "
        "tensors as they are, or name a folder.",
        options.destination.string());
  }
  return with_output_options(std::move(options), arguments, notes);
}

ConvertOptions with_output_options(ConvertOptions options, const ConvertArguments& arguments,
                                   Notes& notes) {
  options.resources = resources_of(arguments);
  options.force = arguments.force;
  options.share = parse_share(arguments.part, arguments.commit);
  options.compress = arguments.compress;
  options.devices = parse_count(arguments.devices, "--devices");
  options.train_state = arguments.train_state;
  options.keeps_tree = !arguments.tree;
  options.average = parse_count(arguments.average, "--average");
  options.quantization = parse_quantization(arguments.quantize, arguments.unquantized_modules);
  if (arguments.dtype) set_dtype(*arguments.dtype, "--dtype", options);
  if (arguments.tokenizer) options.tokenizer = model_path(*arguments.tokenizer);
  if (arguments.shard_size)
    options.shard_bytes = parse_bytes(*arguments.shard_size, "--shard-size");
  if (options.shard_bytes < 1000) {
    notes.warn(fmt::format("--shard-size {} is that many bytes", options.shard_bytes),
               "For more, give a unit, as in 5GB.");
  }
  if (arguments.tree)
    options.tree = static_cast<TreeKind>(choose(*arguments.tree, "--tree", tree_names()));
  if (arguments.maxtext_version)
    options.maxtext_version =
        parse_maxtext_version(*arguments.maxtext_version, "--maxtext-version");
  return options;
}

Conversion run_conversion(const ConvertOptions& options, bool is_dry_run, Notes& notes) {
  explain_if_mistyped(options.source);
  Conversion conversion(options, notes);
  if (!is_dry_run) conversion.begin(notes);
  notes.flush();
  if (!is_dry_run) conversion.run(notes);
  return conversion;
}

std::vector<const OutputTensor*> kept_outputs(const Conversion& conversion) {
  std::vector<const OutputTensor*> kept;
  std::optional<DType> previous;  // Scales follow their codes.
  for (const OutputTensor& output : conversion.plan().outputs) {
    const bool is_of_fp8 = output.dtype == DType::kFloat8E4M3 || previous == DType::kFloat8E4M3;
    previous = output.dtype;
    if (!is_of_fp8 && output.dtype != conversion.dtype().value_or(output.dtype))
      kept.push_back(&output);
  }
  return kept;
}

std::string format_conversion_json(const Conversion& conversion, const ConvertOptions& options,
                                   bool is_dry_run) {
  const bool has_run = !is_dry_run;
  Json tensors = Json::object();
  for (const OutputTensor& tensor : conversion.plan().outputs) {
    tensors[tensor.name] = {{"dtype", name_of(tensor.dtype)}, {"shape", tensor.shape}};
  }
  Strings kept;
  for (const OutputTensor* output : kept_outputs(conversion)) kept.push_back(output->name);
  const std::string& loading = conversion.output().maxtext_arguments;
  const std::string& code = conversion.output().tunix_code;
  const Estimate needs = has_run ? Estimate() : conversion.estimate();
  const bool is_part = options.share.role == WorkShare::Role::kPart;
  const Schedule& schedule = has_run ? conversion.schedule() : needs.schedule;
  return format_json(
      {{"schema", 1},
       {"destination", options.destination.string()},
       {"written", has_run && !is_part},
       {"resumed_bytes", has_run ? conversion.delivery().resumed_bytes() : 0},
       {"bytes", conversion.plan().output_bytes()},
       {"scratch_bytes", schedule.peak_scratch()},
       {"part_bytes", has_run ? conversion.delivery().bytes() : needs.bytes},
       {"requests", has_run ? Json() : Json(needs.cost.requests)},
       {"temporary_bytes", has_run ? Json() : Json(needs.cost.temporary_bytes)},
       {"memory_bytes", schedule.peak_memory()},
       {"workers", schedule.workers},
       {"memory_for_all_threads", has_run ? Json() : Json(needs.memory_for_all_threads)},
       {"redecoded_bytes", schedule.redecoded_bytes},
       {"maxtext_arguments", loading.empty() ? Json() : Json(loading)},
       {"tunix_code", code.empty() ? Json() : Json(code)},
       {"kept_precision", kept},
       {"tensors", tensors}});
}

}  // namespace tensorferry
