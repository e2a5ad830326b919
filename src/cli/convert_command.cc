#include "cli/convert_command.h"

#include <algorithm>
#include <chrono>

#include "cli/console.h"
#include "config/settings/maxtext_version.h"
#include "inspect/tensor_table.h"
#include "storage/staged_output.h"

namespace tensorferry {
namespace {

std::string format_room(const Path& path, const Estimate& needs, const ConvertOptions& options) {
  const std::string output = (options.compress ? "at most " : "") + format_bytes(needs.bytes);
  const std::string scratch = format_bytes(needs.schedule.peak_scratch());
  if (is_staged_in_place(path))
    return fmt::format("{} of output and {} of scratch; {} is free", output, scratch,
                       format_bytes(free_space(path)));
  return fmt::format("{} of output {} and {} of scratch in {}; {} is free", output,
                     is_remote(path) ? "in the bucket" : "on the mount", scratch,
                     scratch_folder().string(), format_bytes(free_scratch_space()));
}

std::string format_cost(const StagingCost& cost) {
  const std::string bytes = format_bytes(cost.temporary_bytes);
  if (cost.requests == 0) return bytes + " of temporary files, which the commit deletes";
  return fmt::format("about {} requests; {} of temporary objects, which the commit uses up",
                     cost.requests, bytes);
}

std::string format_workers(const Estimate& needs, const Resources& resources) {
  const int threads = resources.workers();
  if (needs.schedule.workers >= threads)
    return fmt::format("the memory allows all {}", needs.schedule.workers);
  return fmt::format("the memory allows {} of {}; --memory {}MiB would use them all",
                     needs.schedule.workers, threads, needs.memory_for_all_threads / kMiB);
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
                   count_of(schedule.workers, "thread"), format_bytes(options.resources.memory))},
      {"workers", format_workers(needs, options.resources)}};
  if (schedule.redecoded_bytes > 0) {
    rows.push_back(
        {"decoding",
         fmt::format("{} is decoded again, to keep within the memory and the scratch space",
                     format_bytes(schedule.redecoded_bytes))});
  }
  if (needs.cost.temporary_bytes > 0) rows.push_back({"staging", format_cost(needs.cost)});
  if (options.share.role == WorkShare::Role::kPart) {
    rows.push_back({"part", fmt::format("these are the needs of {}/{} alone", options.share.part,
                                        options.share.parts)});
  }
  return format_tensor_table({plan.outputs.begin(), plan.outputs.end()}) + "\n" +
         format_table(rows) + "Dry run: nothing was written.\n";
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

Option conversion_dtype_option() {
  Option option = dtype_option();
  option.help += ". For an import, float8_e4m3fn keeps FP8 weights as they are";
  return option;
}

int convert(const Arguments& arguments, Notes& notes) {
  const ConvertArguments given = convert_arguments(arguments);
  return convert_and_print(convert_options(given, notes), given, arguments.has("--json"), notes);
}

}  // namespace

std::vector<Option> with_conversion_options(std::vector<Option> own) {
  own.insert(
      own.end(),
      {model_option(),
       conversion_dtype_option(),
       quantize_option(),
       unquantized_modules_option(),
       {"--tokenizer", "DIR", "Take tokenizer and generation files from this folder or Hub model"},
       {"--shard-size", "SIZE", "Largest Hugging Face file (default 5GB)"},
       {"--compress", "", "Write Orbax chunks as zstd"},
       {"--tree", "KIND", "linen (default), nnx-sft, nnx-rl, or tunix for Tunix's own models",
        tree_names()},
       {"--maxtext-version", "NAME",
        "e591f30 or 0.2.7, where their layouts differ (default: the source's or the installed one; "
        "the output says which)",
        maxtext_version_names()},
       {"--devices", "N", "Cut Orbax chunks for the mesh of the *_parallelism settings"},
       {"--part", "I/N", "Write one of N parts, each of which any machine can run"},
       {"--commit", "", "Join the finished parts into the output"},
       {"--dry-run", "", "Print the plan and the disk and memory it needs"},
       {"--force", "", "Replace the destination if it exists"},
       json_option(),
       memory_option(),
       threads_option()});
  return with_run_options(std::move(own));
}

ConvertArguments convert_arguments(const Arguments& arguments) {
  ConvertArguments given;
  arguments.read_into(given, "SRC");
  given.destination = arguments.value("DST");
  given.to = arguments.value("--to");
  given.dtype = arguments.value("--dtype");
  given.tokenizer = arguments.value("--tokenizer");
  given.shard_size = arguments.value("--shard-size");
  given.tree = arguments.value("--tree");
  given.maxtext_version = arguments.value("--maxtext-version");
  given.devices = arguments.value("--devices");
  given.average = arguments.value("--average");
  given.quantize = arguments.value("--quantize");
  given.unquantized_modules = arguments.value("--unquantized-modules");
  given.train_state = arguments.has("--train-state");
  given.part = arguments.value("--part");
  given.commit = arguments.has("--commit");
  given.compress = arguments.has("--compress");
  given.force = arguments.has("--force");
  given.dry_run = arguments.has("--dry-run");
  return given;
}

int convert_and_print(const ConvertOptions& options, const ConvertArguments& given, bool as_json,
                      Notes& notes) {
  const auto start = std::chrono::steady_clock::now();
  const Conversion conversion = run_conversion(options, given.dry_run, notes);
  const Output& output = conversion.output();
  if (as_json) {
    print_result(format_conversion_json(conversion, options, given.dry_run));
    return 0;
  }
  if (given.dry_run) {
    print_result(format_plan(conversion, options));
  } else {
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    if (options.share.role == WorkShare::Role::kPart) {
      print_result(fmt::format(
          "Wrote part {} of {}: {}, in {}. Once all are done, run this with --commit in its "
          "place.\n",
          *given.part, options.destination.string(), format_bytes(conversion.delivery().bytes()),
          format_seconds(seconds.count())));
      return 0;
    }
    print_result(fmt::format(
        "Wrote {} ({}): {}, {}, in {}.\n", options.destination.string(), output.target_text,
        count_of(conversion.plan().outputs.size(), "tensor"),
        format_bytes(conversion.plan().output_bytes()), format_seconds(seconds.count())));
  }
  print_result(format_kept(conversion));
  const char* loads = given.dry_run ? "would load" : "loads";
  if (!output.maxtext_arguments.empty()) {
    print_result(fmt::format("MaxText {} it with:\n  {}\n", loads, output.maxtext_arguments));
  }
  if (!output.tunix_code.empty()) {
    print_result(fmt::format("Tunix {} it with the model's ModelConfig as `config`:\n  {}\n", loads,
                             replace_all(output.tunix_code, "\n", "\n  ")));
  }
  return 0;
}

Command convert_command() {
  return {
      "convert",
      "Convert between MaxText and Hugging Face, rescan, or flatten to safetensors",
      "tensorferry convert hf://Qwen/Qwen3-4B qwen3-maxtext scan_layers=false\n"
      "tensorferry convert run/checkpoints qwen3-hf",
      with_conversion_options(
          {{"SRC", "", "An Orbax run, step or tree, a Hugging Face folder, or hf://org/name"},
           {"DST", "", "The folder to create; a file for --to safetensors"},
           {"--to", "FORMAT",
            "hf, maxtext, safetensors or peft (default: the format that SRC is not in, and hf "
            "with --quantize)",
            target_names()},
           {"--train-state", "",
            "Also carry the optimizer's state, the step and the data iterator"},
           {"--average", "N", "Take the mean of the run's last N steps"}}),
      true,
      convert,
      "Only the weights are converted. Optimizer state is left out unless you pass --train-state,\n"
      "which carries it to another MaxText or Tunix checkpoint. --to safetensors copies every\n"
      "tensor of the one Orbax item that it reads, whether or not it is a weight."};
}

}  // namespace tensorferry
