#include "base/json.h"
#include "cli/command.h"
#include "cli/console.h"
#include "commands/mistyped_path.h"
#include "config/loader/config_file.h"
#include "forward/generate.h"
#include "identify/identify.h"
#include "lora/merge.h"
#include "model_files/tokenizer.h"
#include "storage/location.h"
#include "storage/staged_output.h"

namespace tensorferry {
namespace {

// The model as its own framework would run it.
Identity open_runnable(const Arguments& arguments, Notes& notes) {
  ModelSource source = open_source(source_path(arguments.text("PATH")), arguments.request(),
                                   JoinBase::kIfFound, notes);
  const Adapter adapter = take_adapter_to_merge(source, notes);
  const bool has_settings = !source.request.overrides.empty();
  Identity known = identify(std::move(source), Purpose::kRun, notes);
  if (!known.assumed.empty())
    notes.warn(fmt::format("{}. {}", known.assumption(), kRemedyForAssumption));
  if (known.tree.side == Side::kHf && has_settings) {
    notes.warn(
        "a Hugging Face model runs as its config.json says, so MaxText settings have no effect.");
  }
  // A feature that is unsupported may be why there are other tensors.
  if (known.model.architecture.unsupported.empty()) require_exact_tensors(known);
  if (const std::string reason = why_not_runnable(known); !reason.empty()) {
    fail("{} cannot be run: {}.", known.tree.checkpoint.path.string(), reason);
  }
  merge_adapter(known, adapter, notes);
  for (const auto& [name, tensor] : known.tree.tensors) tensor.storage->require_present(notes);
  for (const std::string& part : parts_not_run(known)) notes.say(part + ".");
  print_notes(notes);
  return known;
}

Tokens tokens_of(const Arguments& arguments) {
  if (!arguments.has("--tokens")) fail("--tokens is missing. Give ids such as 1,2,3.");
  return parse_tokens(arguments.text("--tokens"), "--tokens");
}

int run_logits(const Arguments& arguments, Notes& notes) {
  const Tokens tokens = tokens_of(arguments);
  if (!arguments.has("--output")) fail("--output is missing. Name the safetensors file to write.");
  const Path file = user_path(arguments.text("--output"));
  require_writable_kind(file);
  const Identity known = open_runnable(arguments, notes);
  if (is_folder(file)) fail("--output {} is a folder. Name a file.", file.string());
  const std::vector<Path> sources = known.tree.checkpoint.sources();
  check_destination(file, sources, true);
  Coverage coverage;
  publish_file(real_path(file), [&](const Path& staged) {
    coverage = write_logits(known, tokens, staged, arguments.resources());
  });
  if (coverage.experts > 0) notes.say(coverage.text() + ".");
  print_result(fmt::format("Wrote {}: logits of {}.\n", file.string(),
                           format_shape({1, std::ssize(tokens), known.model.form.vocab_rows})));
  return 0;
}

// One that the user names, or else the checkpoint's.
Path tokenizer_of(const Arguments& arguments, const KnownModel& known) {
  std::string named = arguments.text("--tokenizer");
  if (named.empty()) named = stated_text({}, arguments.request().overrides, "tokenizer_path");
  Path file = find_tokenizer({named.empty() ? known.files : model_path(named)});
  if (file.empty()) {
    fail("--prompt needs a tokenizer.json, and {} has none. Pass --tokenizer with its folder.",
         named.empty() ? known.tree.checkpoint.path.string() : named);
  }
  return file;
}

int run_generate(const Arguments& arguments, Notes& notes) {
  const bool is_text = arguments.has("--prompt");
  if (is_text == arguments.has("--tokens"))
    fail("give either --tokens, such as 1,2,3, or --prompt.");
  Tokens prompt = is_text ? Tokens{} : tokens_of(arguments);
  const Identity known = open_runnable(arguments, notes);
  const Path tokenizer = is_text ? tokenizer_of(arguments, known) : Path();
  if (is_text) prompt = encode_texts(tokenizer, {arguments.text("--prompt")})[0];
  if (prompt.empty()) fail("--prompt makes no tokens. Give some text.");
  const Tokens stops =
      arguments.has("--no-stop") ? Tokens{} : stop_ids_of(known).value_or(Tokens{});
  const Tokens tokens =
      generate(known, prompt, arguments.count("--max-tokens", 16), stops, arguments.resources())
          .tokens;
  const std::string text =
      is_text ? decode_continuation(tokenizer, prompt, tokens) : format_tokens(tokens);
  Json result = {{"schema", 1}, {"prompt", prompt}, {"tokens", tokens}};
  if (is_text) result["text"] = text;
  print_result(arguments.has("--json") ? format_json(result) : text + "\n");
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
