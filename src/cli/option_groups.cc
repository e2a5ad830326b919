#include "cli/option_groups.h"

#include "base/text.h"

namespace tensorferry {

std::string group_of(const std::string& option) {
  static const std::vector<std::pair<std::string, Strings>> groups = {
      {"What is read",
       {"--model", "--base", "--step", "--run-config", "--tokenizer", "--hf_model_path",
        "--revision", "--open-remote"}},
      {"What is written",
       {"--to", "--train-state", "--average", "--dtype", "--save_dtype", "--quantize",
        "--unquantized-modules", "--output", "--shard-size", "--compress", "--tree"}},
      {"Where MaxText will run", {"--maxtext-version", "--devices", "--trainer"}},
      {"What is checked",
       {"--reference", "--checks", "--trigger", "--changes", "--max-kl-div", "--golden-logits",
        "--like", "--verify"}},
      {"What the model is run on",
       {"--tokens", "--text", "--prompt", "--chat", "--context", "--decode", "--max-tokens",
        "--no-stop"}},
      {"The sampler's layout",
       {"--target", "--shards", "--rank", "--expert-shards", "--lanes", "--pad-down"}},
      {"Trying out and reporting", {"--dry-run", "--force", "--json", "--report", "--origins"}},
      {"Memory, threads and machines", {"--memory", "--threads", "--part", "--commit", "--merge"}}};
  for (const auto& [heading, options] : groups) {
    if (is_one_of(option, options)) return heading;
  }
  return "Options";
}

}  // namespace tensorferry
