#include "cli/command.h"
#include "cli/console.h"
#include "commands/forward.h"

namespace tensorferry {
namespace {

int run_logits(const Arguments& arguments, Notes& notes) {
  LogitsArguments given;
  arguments.read_into(given, "PATH");
  given.tokens = arguments.value("--tokens");
  given.output = arguments.value("--output");
  const SavedLogits saved = save_logits(given, notes);
  print_result(
      fmt::format("Wrote {}: logits of {}.\n", saved.file.string(), format_shape(saved.shape)));
  return 0;
}

int run_generate(const Arguments& arguments, Notes& notes) {
  GenerateArguments given;
  arguments.read_into(given, "PATH");
  given.tokens = arguments.value("--tokens");
  given.prompt = arguments.value("--prompt");
  given.tokenizer = arguments.value("--tokenizer");
  given.max_tokens = arguments.value("--max-tokens");
  given.no_stop = arguments.has("--no-stop");
  const Generation result = run_generation(given, notes);
  print_result(arguments.has("--json") ? format_generation_json(result)
                                       : result.text.value_or(format_tokens(result.tokens)) + "\n");
  return 0;
}

}  // namespace

Command logits_command() {
  return {"logits",
          "Run the model in float32 and save its logits",
          "tensorferry logits out/0/items --tokens 1,2,3 --output logits.safetensors",
          with_run_options({{"PATH", "", "The checkpoint"},
                            {"--tokens", "IDS", "Token ids, separated by commas"},
                            {"--output", "FILE", "The safetensors file to write"},
                            model_option(),
                            memory_option(),
                            threads_option()}),
          true,
          run_logits};
}

Command generate_command() {
  return {"generate",
          "Decode greedily, and print the new token ids or their text",
          "tensorferry generate out/0/items --tokens 1,2,3 --max-tokens 8",
          with_run_options(
              {{"PATH", "", "The checkpoint"},
               {"--tokens", "IDS", "The prompt's ids, separated by commas"},
               {"--prompt", "TEXT", "The prompt as text; the answer is then text too"},
               {"--tokenizer", "DIR", "The folder with tokenizer.json (default: the checkpoint's)"},
               {"--max-tokens", "N", "The most new tokens (default 16)"},
               {"--no-stop", "", "Go on past the model's stop ids"},
               model_option(),
               json_option(),
               memory_option(),
               threads_option()}),
          true,
          run_generate};
}

}  // namespace tensorferry
