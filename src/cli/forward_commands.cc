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
  given.chat = arguments.has("--chat");
  const Generation result = run_generation(given, notes);
  print_result(arguments.has("--json") ? format_generation_json(result)
                                       : result.text.value_or(format_tokens(result.tokens)) + "\n");
  return 0;
}

int print_perplexity(const Arguments& arguments, Notes& notes) {
  PerplexityArguments given;
  arguments.read_into(given, "PATH");
  given.text = arguments.value("--text");
  given.tokens = arguments.value("--tokens");
  given.tokenizer = arguments.value("--tokenizer");
  given.context = arguments.value("--context");
  const Perplexity result = run_perplexity(given, notes);
  print_result(arguments.has("--json") ? format_perplexity_json(result)
                                       : fmt::format("perplexity {:.6g} (mean loss {:.6g}) {}\n",
                                                     result.value(), result.loss, result.extent()));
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
          "tensorferry generate out/0/items --tokens 1,2,3 --max-tokens 8\n"
          "tensorferry generate Qwen3-4B --chat --prompt \"What is the capital of France?\"",
          with_run_options(
              {{"PATH", "", "The checkpoint"},
               {"--tokens", "IDS", "The prompt's ids, separated by commas"},
               {"--prompt", "TEXT", "The prompt as text; the answer is then text too"},
               {"--chat", "", "Put the prompt in the model's chat template, as the user's message"},
               tokenizer_option(),
               {"--max-tokens", "N", "The most new tokens (default 16)"},
               {"--no-stop", "", "Go on past the model's stop ids"},
               model_option(),
               json_option(),
               memory_option(),
               threads_option()}),
          true,
          run_generate};
}

Command perplexity_command() {
  return {"perplexity",
          "Measure how well the model predicts a text",
          "tensorferry perplexity run/checkpoints --text sample.txt",
          with_run_options(
              {{"PATH", "", "The checkpoint"},
               {"--text", "FILE", "A plain text"},
               {"--tokens", "IDS", "Token ids instead, separated by commas"},
               tokenizer_option(),
               {"--context", "N", "The most tokens in a window (default: the context length)"},
               model_option(),
               json_option(),
               memory_option(),
               threads_option()}),
          true,
          print_perplexity};
}

}  // namespace tensorferry
