#include "cli/option_groups.h"

#include "base/text.h"

namespace tensorferry {

std::string group_of(const std::string& name) {
  static const std::vector<std::pair<std::string, Strings>> groups = {
      {"Converting", {"convert", "rollout", "to_huggingface", "to_maxtext"}},
      {"Checking", {"validate", "diff", "config", "guard"}},
      {"Running a model on the CPU", {"logits", "generate", "perplexity"}},
      {"Looking things up", {"inspect", "blueprint", "models", "completion"}},
      {"What is read",
       {"--model", "--base", "--step", "--run-config", "--tokenizer", "--hf_model_path",
        "--revision", "--open-remote"}},
      {"What is written",
       {"--to", "--train-state", "--average", "--dtype", "--save_dtype", "--quantize",
        "--unquantized-modules", "--output", "--shard-size", "--compress", "--tree", "--force"}},
      {"Where MaxText will run", {"--maxtext-version", "--devices", "--trainer"}},
      {"What is checked",
       {"--reference", "--checks", "--trigger", "--changes", "--max-kl-div", "--golden-logits",
        "--like", "--verify"}},
      {"What the model is run on",
       {"--tokens", "--text", "--prompt", "--chat", "--context", "--decode", "--max-tokens",
        "--no-stop"}},
      {"The sampler's layout",
       {"--target", "--shards", "--rank", "--expert-shards", "--lanes", "--pad-down"}},
      {"Trying out and reporting", {"--dry-run", "--json", "--report", "--origins"}},
      {"Accepted for MaxText's scripts",
       {"--lazy_load_tensors", "--eager_load_method", "--simulated_cpu_devices_count",
        "--override_model_architecture", "--nooverride_model_architecture"}},
      {"Memory, threads and machines", {"--memory", "--threads", "--part", "--commit", "--merge"}}};
  for (const auto& [heading, names] : groups) {
    if (is_one_of(name, names)) return heading;
  }
  return "Options";
}

}  // namespace tensorferry
