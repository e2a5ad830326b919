#include "cli/convert_command.h"

#include <algorithm>
#include <chrono>

#include "base/json.h"
#include "cli/console.h"
#include "commands/mistyped_path.h"
#include "convert/conversion.h"
#include "inspect/tensor_table.h"
#include "storage/local/mount.h"
#include "storage/location.h"
#include "storage/staged_output.h"

namespace tensorferry {
namespace {

// In the order of their enumerations.
Strings target_names() { return {"hf", "maxtext", "safetensors", "peft"}; }
Strings tree_names() { return {"linen", "nnx-sft", "nnx-rl"}; }

// The position of the option's value among `choices`.
size_t choose(const Arguments& arguments, const std::string& name, const Strings& choices) {
  const auto found = std::find(choices.begin(), choices.end(), lowercase(arguments.text(name)));
  if (found == choices.end()) {
    fail("{} must be one of {}, not '{}'.", name, join(choices, ", "), arguments.text(name));
  }
  return found - choices.begin();
}

std::string format_room(const Path& path, const Estimate& needs, const ConvertOptions& options) {
  const std::string output = (options.compress ? "at most " : "") + format_bytes(needs.bytes);
  const std::string scratch = format_bytes(needs.schedule.peak_scratch());
  if (!is_remote(path) && !is_loose_mount(path))
    return fmt::format("{} of output and {} of scratch; {} is free", output, scratch,
                       format_bytes(free_space(path)));
  return fmt::format("{} of output {} and {} of scratch in {}; {} is free", output,
                     is_remote(path) ? "in the bucket" : "on the mount", scratch,
                     scratch_folder().string(), format_bytes(free_space(scratch_folder() / "new")));
}

std::string format_cost(const StagingCost& cost) {
  const std::string bytes = format_bytes(cost.temporary_bytes);
  if (cost.requests == 0) return bytes + " of temporary files, which the commit deletes";
  return fmt::format("about {} requests; {} of temporary objects, which the commit uses up",
                     cost.requests, bytes);
}

std::string format_plan(const Conversion& conversion, const ConvertOptions& options) {
  const Plan& plan = conversion.plan();
  const Estimate needs = conversion.estimate();
  const Schedule& schedule = needs.schedule;
  const Output& output = conversion.output();
  const auto spilled = std::count(schedule.routes.begin(), schedule.routes.end(), Route::kScratch);
  std::vector<Strings> rows = {
      {"from", fmt::format("{} ({})", options.source.string(), output.source_text)},
      {"to", fmt::format("{} ({})", options.destination.string(), output.target_text)},
      {"tensors", fmt::format("{} become {}; {} take two passes", plan.sources.size(),
                              plan.outputs.size(), spilled)},
      {"disk", format_room(output.destination.path, needs, options)},
      {"memory",
       fmt::format("{} on {}, with a budget of {}", format_bytes(schedule.peak_memory()),
                   count_of(schedule.workers, "thread"), format_bytes(options.resources.memory))}};
  if (needs.cost.temporary_bytes > 0) rows.push_back({"staging", format_cost(needs.cost)});
  if (options.share.role == WorkShare::Role::kPart) {
    rows.push_back({"part", fmt::format("these are the needs of {}/{} alone", options.share.part,
                                        options.share.parts)});
  }
  return format_tensor_table({plan.outputs.begin(), plan.outputs.end()}) + "\n" +
         format_table(rows) + "Dry run: nothing was written.\n";
}

// The outputs that do not have the dtype that was asked for.
std::vector<const OutputTensor*> kept_outputs(const Conversion& conversion) {
  std::vector<const OutputTensor*> kept;
  for (const OutputTensor& output : conversion.plan().outputs) {
    if (output.dtype != conversion.dtype().value_or(output.dtype)) kept.push_back(&output);
  }
  return kept;
}

std::string format_outcome(const Conversion& conversion, const ConvertOptions& options,
                           bool has_run) {
  Json tensors = Json::object();
  for (const OutputTensor& tensor : conversion.plan().outputs) {
    tensors[tensor.name] = {{"dtype", name_of(tensor.dtype)}, {"shape", tensor.shape}};
  }
  Strings kept;
  for (const OutputTensor* output : kept_outputs(conversion)) kept.push_back(output->name);
  const std::string& loading = conversion.output().maxtext_arguments;
  const Estimate needs = has_run ? Estimate() : conversion.estimate();
  const bool is_part = options.share.role == WorkShare::Role::kPart;
  const Schedule& schedule = !has_run  ? needs.schedule
                             : is_part ? conversion.delivery().schedule()
                                       : conversion.schedule();
  return format_json({{"schema", 1},
                      {"destination", options.destination.string()},
                      {"written", has_run && !is_part},
                      {"resumed_bytes", has_run ? conversion.delivery().resumed_bytes() : 0},
                      {"bytes", conversion.plan().output_bytes()},
                      {"scratch_bytes", schedule.peak_scratch()},
                      {"part_bytes", has_run ? conversion.delivery().bytes() : needs.bytes},
                      {"requests", has_run ? Json() : Json(needs.cost.requests)},
                      {"temporary_bytes", has_run ? Json() : Json(needs.cost.temporary_bytes)},
                      {"memory_bytes", schedule.peak_memory()},
                      {"maxtext_arguments", loading.empty() ? Json() : Json(loading)},
                      {"kept_precision", kept},
                      {"tensors", tensors}});
}

std::string format_kept(const Conversion& conversion) {
  Strings kept;
  for (const OutputTensor* output : kept_outputs(conversion))
    kept.push_back(fmt::format("{} ({})", output->name, name_of(output->dtype)));
  const std::optional<DType> asked = conversion.dtype();
  if (!asked || kept.empty()) return "";
  return fmt::format("Kept the precision of {}, which {} would damage: {}.\n",
                     count_of(kept.size(), "tensor"), name_of(*asked), list_some(kept, 3));
}

int convert(const Arguments& arguments, Notes& notes) {
  ConvertOptions options;
  options.source = user_path(arguments.text("SRC"));
  options.destination = user_path(arguments.text("DST"));
  options.request = arguments.request();
  if (arguments.has("--to")) {
    options.target = static_cast<Target>(choose(arguments, "--to", target_names()));
  } else if (lowercase(options.destination.extension().string()) == ".safetensors") {
    fail(
        "{} looks like one file, but a model is written as a folder. Pass --to safetensors for the "
        "tensors as they are, or name a folder.",
        options.destination.string());
  }
  return run_conversion(options, arguments, notes);
}

}  // namespace

// N/N is 0/N, so that parts may be counted from 0, as job arrays do, or from 1.
WorkShare share_from(const Arguments& arguments) {
  constexpr size_t kMaxDigits = 6;
  if (arguments.has("--commit") && arguments.has("--part"))
    fail("--commit follows the parts, as a run of its own. Give it or --part.");
  if (arguments.has("--commit")) return {WorkShare::Role::kCommit};
  if (!arguments.has("--part")) return {};
  const Strings numbers = split(arguments.text("--part"), '/');
  const auto is_count = [](const std::string& text) {
    return is_digits(text) && text.size() <= kMaxDigits;
  };
  if (numbers.size() != 2 || !is_count(numbers[0]) || !is_count(numbers[1]) ||
      std::stoll(numbers[1]) == 0 || std::stoll(numbers[0]) > std::stoll(numbers[1])) {
    fail("--part must be I/N, as in 3/8, with I from 0 to N-1 or from 1 to N, not '{}'.",
         arguments.text("--part"));
  }
  const int64_t parts = std::stoll(numbers[1]);
  return {WorkShare::Role::kPart, std::stoll(numbers[0]) % parts, parts};
}

std::vector<Option> with_conversion_options(std::vector<Option> own) {
  own.insert(
      own.end(),
      {model_option(),
       dtype_option(),
       {"--tokenizer", "DIR", "Take tokenizer and generation files from this folder or Hub model"},
       {"--shard-size", "SIZE", "Largest Hugging Face file (default 5GB)"},
       {"--compress", "", "Write Orbax chunks as zstd"},
       {"--tree", "KIND", "linen (default), or nnx-sft or nnx-rl for Tunix", tree_names()},
       {"--maxtext-version", "NAME",
        "e591f30 or 0.2.7, where their layouts differ (default: the one in use)",
        maxtext_version_names()},
       {"--part", "I/N", "Write one of N parts, each of which any machine can run"},
       {"--commit", "", "Join the finished parts into the output"},
       {"--dry-run", "", "Print the plan and the disk and memory it needs"},
       {"--force", "", "Replace the destination if it exists"},
       json_option(),
       memory_option(),
       threads_option()});
  return with_run_options(std::move(own));
}

int run_conversion(ConvertOptions options, const Arguments& arguments, Notes& notes) {
  const auto start = std::chrono::steady_clock::now();
  options.resources = arguments.resources();
  options.force = arguments.has("--force");
  options.share = share_from(arguments);
  options.compress = arguments.has("--compress");
  if (arguments.has("--dtype"))
    options.dtype = parse_weight_dtype(arguments.text("--dtype"), "--dtype");
  if (arguments.has("--tokenizer")) options.tokenizer = model_path(arguments.text("--tokenizer"));
  if (arguments.has("--shard-size"))
    options.shard_bytes = parse_bytes(arguments.text("--shard-size"), "--shard-size");
  if (options.shard_bytes < 1000) {
    notes.warn(fmt::format("--shard-size {} is that many bytes. For more, give a unit, as in 5GB.",
                           options.shard_bytes));
  }
  if (arguments.has("--tree")) {
    options.tree = static_cast<TreeKind>(choose(arguments, "--tree", tree_names()));
  }
  if (arguments.has("--maxtext-version")) {
    options.maxtext_version =
        parse_maxtext_version(arguments.text("--maxtext-version"), "--maxtext-version");
  }

  explain_if_mistyped(options.source);
  Conversion conversion(options, notes);
  if (!arguments.has("--dry-run")) conversion.begin(notes);
  print_notes(notes);
  const Output& output = conversion.output();
  if (arguments.has("--json")) {
    if (!arguments.has("--dry-run")) conversion.run(notes);
    print_result(format_outcome(conversion, options, !arguments.has("--dry-run")));
    return 0;
  }
  if (arguments.has("--dry-run")) {
    print_result(format_plan(conversion, options));
  } else {
    conversion.run(notes);
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    if (options.share.role == WorkShare::Role::kPart) {
      print_result(fmt::format(
          "Wrote part {} of {}: {}, in {}. Once all are done, run this with --commit in its "
          "place.\n",
          arguments.text("--part"), options.destination.string(),
          format_bytes(conversion.delivery().bytes()), format_seconds(seconds.count())));
      return 0;
    }
    print_result(fmt::format(
        "Wrote {} ({}): {}, {}, in {}.\n", options.destination.string(), output.target_text,
        count_of(conversion.plan().outputs.size(), "tensor"),
        format_bytes(conversion.plan().output_bytes()), format_seconds(seconds.count())));
  }
  print_result(format_kept(conversion));
  if (!output.maxtext_arguments.empty()) {
    print_result(fmt::format("MaxText loads it with:\n  {}\n", output.maxtext_arguments));
  }
  return 0;
}

Command convert_command() {
  return {"convert",
          "Convert between MaxText and Hugging Face, rescan, or flatten to safetensors",
          "tensorferry convert hf://Qwen/Qwen3-4B qwen3-maxtext scan_layers=false\n"
          "tensorferry convert run/checkpoints qwen3-hf",
          with_conversion_options(
              {{"SRC", "", "An Orbax run, step or tree, a Hugging Face folder, or hf://org/name"},
               {"DST", "", "The folder to create; a file for --to safetensors"},
               {"--to", "FORMAT", "hf, maxtext, safetensors or peft (default: the other side)",
                target_names()}}),
          true,
          convert};
}

}  // namespace tensorferry
