#include "cli/rollout_command.h"

#include <chrono>

#include "base/error.h"
#include "cli/console.h"
#include "commands/mistyped_path.h"
#include "formats/orbax/steps.h"
#include "inspect/tensor_table.h"
#include "plan/fp8_forms.h"
#include "report/render.h"
#include "rollout/rollout_file.h"
#include "storage/location.h"
#include "validate/compare/rollout_layout.h"

namespace tensorferry {
namespace {

RolloutOptions options_from(const Arguments& arguments, const CheckpointArguments& source,
                            Notes& notes) {
  if (!arguments.has("--target"))
    fail("say what the sampler runs, with --target and one of {}.", join(sampler_names(), ", "));
  RolloutOptions options{parse_sampler(arguments.text("--target"))};
  if (!arguments.has("--shards") && options.sampler != Sampler::kHf) {
    fail("this layout depends on the sampler's tensor parallelism. Give it with --shards.");
  }
  const auto count = [&](const char* option) {
    return parse_count(arguments.value(option), option);
  };
  options.shards = count("--shards").value_or(1);
  options.lanes = arguments.text("--lanes") == "0" ? 0 : count("--lanes").value_or(0);
  options.expert_shards = count("--expert-shards").value_or(0);
  if (arguments.has("--rank")) options.rank = arguments.text("--rank") == "0" ? 0 : count("--rank");
  options.pads_down = arguments.has("--pad-down");
  options.request = checkpoint_request(source, notes);
  if (arguments.has("--dtype")) {
    options.dtype = parse_weight_dtype(arguments.text("--dtype"), "--dtype");
  }
  options.quantization =
      parse_quantization(arguments.value("--quantize"), arguments.value("--unquantized-modules"));
  if (arguments.has("--like")) {
    const Checkpoint like = open_rollout_source(user_path(arguments.text("--like")), notes);
    options.like.emplace(like.tensors.begin(), like.tensors.end());
  }
  return options;
}

int verify(const Arguments& arguments, const RolloutPlan& rollout, const Resources& resources,
           Notes& notes) {
  const Checkpoint sampler = open_rollout_source(user_path(arguments.text("DST")), notes);
  const Report report{"rollout", arguments.text("DST"), arguments.text("SRC"), rollout.source_text,
                      check_rollout(rollout, sampler, resources, notes)};
  notes.flush();
  arguments.has("--json") ? print_result(render_json(report)) : print_report(render_text(report));
  return report.failed() ? 1 : 0;
}

int rollout(const Arguments& arguments, Notes& notes) {
  const auto start = std::chrono::steady_clock::now();
  if (arguments.has("--json") && !arguments.has("--verify")) {
    fail("--json is for the report of --verify. Leave it out.");
  }
  WeightsArguments given;
  arguments.read_into(given, "SRC");
  const Resources resources = resources_of(given);
  const RolloutOptions options = options_from(arguments, given, notes);
  const Checkpoint source = open_rollout_source(
      path_of_step(source_path(arguments.text("SRC")), options.request.step), notes);
  RolloutPlan planned = plan_rollout(source, options, notes);
  notes.flush();
  if (arguments.has("--verify")) return verify(arguments, planned, resources, notes);

  const std::vector<OutputTensor>& outputs = planned.plan.outputs;
  const std::string summary = fmt::format(
      "{}{}, from {}): {}, {}", lowercase(arguments.text("--target")),
      options.sampler == Sampler::kHf ? "" : " for " + count_of(options.shards, "shard"),
      planned.source_text, count_of(outputs.size(), "tensor"),
      format_bytes(planned.plan.output_bytes()));
  const Path destination = user_path(arguments.text("DST"));
  if (arguments.has("--dry-run")) {
    print_result(fmt::format("{}\n{} ({}.\nDry run: nothing was written.\n",
                             format_tensor_table({outputs.begin(), outputs.end()}),
                             destination.string(), summary));
    return 0;
  }
  write_rollout(std::move(planned.plan), source, join(arguments.words, "\n"), destination,
                arguments.has("--force"), resources, notes);
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  print_result(fmt::format("Wrote {} ({}, in {}.\n", destination.string(), summary,
                           format_seconds(seconds.count())));
  return 0;
}

}  // namespace

Command rollout_command() {
  return {
      "rollout",
      "Lay a trainer's weights out as an RL sampler holds them",
      "tensorferry rollout run/checkpoints sampler.safetensors --target vllm --shards 4",
      with_run_options(
          {{"SRC", "", "The MaxText checkpoint to read"},
           {"DST", "", "The .safetensors file to create, or a folder for several"},
           {"--target", "LAYOUT",
            "hf, vllm, tpu-inference, direct (MaxText's, unscanned) or native (MaxText's for vLLM)",
            sampler_names()},
           {"--shards", "T", "The sampler's tensor parallelism"},
           {"--rank", "R", "Only the share of this rank, which counts from 0"},
           {"--expert-shards", "T", "The shards of an expert's width (default: --shards)"},
           {"--lanes", "128", "Interleave the experts' gate and up every 128 columns"},
           {"--pad-down", "", "Pad the experts' down projection too"},
           model_option(),
           dtype_option(),
           quantize_option(),
           unquantized_modules_option(),
           {"--like", "PATH", "Require this checkpoint's names and shapes, and take its dtypes"},
           {"--dry-run", "", "List the tensors, reading no weights"},
           {"--verify", "", "Write nothing: compare an existing DST with the right layout"},
           {"--json", "", "Print the report of --verify as JSON"},
           {"--force", "", "Replace the destination if it exists"},
           memory_option(),
           threads_option()}),
      true,
      rollout,
      "Only the weights are laid out, and optimizer state is not read."};
}

}  // namespace tensorferry
