#include "cli/command.h"

#include "cli/console.h"
#include "config/loader/config_file.h"
#include "plan/fp8_forms.h"

namespace tensorferry {

void Arguments::read_into(ModelArguments& into) const {
  const bool has_file = !words.empty() && names_config_file(words[0]);
  into.model = value("--model");
  if (has_file) into.config = words[0];
  into.settings.assign(words.begin() + (has_file ? 1 : 0), words.end());
}

void Arguments::read_into(CheckpointArguments& into, const std::string& path) const {
  read_into(into);
  into.path = value(path);
  into.base = value("--base");
  into.step = value("--step");
  into.run_config = value("--run-config");
}

void Arguments::read_into(WeightsArguments& into, const std::string& path) const {
  read_into(static_cast<CheckpointArguments&>(into), path);
  into.memory = value("--memory");
  into.threads = value("--threads");
  into.progress = terminal_progress();
}

Option memory_option() { return {"--memory", "SIZE", "Working memory (default 1GiB)"}; }
Option threads_option() { return {"--threads", "N", "Threads (default: all available cores)"}; }
Option model_option() {
  return {"--model", "NAME", "MaxText's model_name; see `tensorferry models`"};
}
Option json_option() { return {"--json", "", "Print JSON"}; }
Option quantize_option() {
  return {"--quantize", "SCHEME",
          "Store kernels in FP8: fp8 (128 x 128 blocks) or fp8-channel (a scale for each output)",
          fp8_scheme_names()};
}

Option unquantized_modules_option() {
  return {"--unquantized-modules", "PATTERNS",
          "What --quantize leaves out, such as layers.0,down_proj"};
}

Option dtype_option() {
  return {"--dtype",
          "TYPE",
          "Cast floats to float32, bfloat16 or float16 (default: keep)",
          {"float32", "bfloat16", "float16"}};
}
Option tokenizer_option() {
  return {"--tokenizer", "DIR", "The folder with tokenizer.json (default: the checkpoint's)"};
}

std::vector<Option> with_run_options(std::vector<Option> options) {
  options.insert(
      options.end(),
      {{"--base", "PATH",
        "The model that training started from, for its tokenizer, settings and LoRA merges. `run` "
        "takes the one that the run names"},
       {"--step", "N", "The step of a run to read (default: the latest finished one)"},
       {"--run-config", "FILE",
        "The run's event file or config.yml (default: found beside the checkpoint), or `none`"}});
  return options;
}

}  // namespace tensorferry
