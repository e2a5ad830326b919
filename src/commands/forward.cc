#include "commands/forward.h"

#include <algorithm>

#include "base/json.h"
#include "commands/mistyped_path.h"
#include "config/loader/config_file.h"
#include "forward/generate.h"
#include "identify/identify.h"
#include "identify/peft_source.h"
#include "lora/merge.h"
#include "model_files/chat_prompt.h"
#include "model_files/text_file.h"
#include "model_files/tokenizer.h"
#include "storage/location.h"
#include "storage/staged_output.h"

namespace tensorferry {
namespace {

// The model as its own framework would run it.
Identity open_runnable(const CheckpointArguments& arguments, const ModelRequest& request,
                       Notes& notes) {
  ModelSource source =
      open_source(source_path(arguments.path.value_or("")), request, JoinBase::kIfFound, notes);
  const Adapter adapter = take_adapter_to_merge(source, notes);
  const bool has_settings = !source.request.overrides.empty();
  Identity known = identify(std::move(source), Purpose::kRun, notes);
  if (!known.assumed.empty())
    notes.warn(fmt::format("{}. {}", known.assumption(), kRemedyForAssumption));
  if (known.tree.side == Side::kHf && !known.tree.is_tunix && has_settings) {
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
  notes.flush();
  return known;
}

Tokens tokens_of(const Given& tokens) {
  if (!tokens) fail("--tokens is missing. Give ids such as 1,2,3.");
  return parse_tokens(*tokens, "--tokens");
}

void say_coverage(const Coverage& coverage, Notes& notes) {
  if (coverage.experts > 0) notes.say(coverage.text() + ".");
}

Path tokenizer_for(const char* option, const Given& named, const ModelRequest& request,
                   const KnownModel& known) {
  return choose_tokenizer(named && !named->empty() ? model_path(*named) : Path(),
                          stated_text({}, request.overrides, "tokenizer_path"),
                          {tokenizer_folder(known)}, option, known.tree.checkpoint.path);
}

}  // namespace

SavedLogits save_logits(const LogitsArguments& arguments, Notes& notes) {
  const Tokens tokens = tokens_of(arguments.tokens);
  if (!arguments.output) fail("--output is missing. Name the safetensors file to write.");
  const Path file = user_path(*arguments.output);
  require_writable_kind(file);
  const Identity known = open_runnable(arguments, checkpoint_request(arguments, notes), notes);
  if (is_folder(file)) fail("--output {} is a folder. Name a file.", file.string());
  check_destination(file, known.tree.checkpoint.sources(), true);
  Coverage coverage;
  publish_file(real_path(file), [&](const Path& staged) {
    coverage = write_logits(known, tokens, staged, resources_of(arguments));
  });
  say_coverage(coverage, notes);
  return {file, {1, std::ssize(tokens), known.model.form.vocab_rows}};
}

LogitsInMemory compute_logits(const LogitsArguments& arguments, Notes& notes) {
  const Tokens tokens = tokens_of(arguments.tokens);
  const Identity known = open_runnable(arguments, checkpoint_request(arguments, notes), notes);
  ParamStore store =
      store_for(known.model.architecture, std::ssize(tokens), 1, resources_of(arguments));
  Evaluation evaluation(known, store, false);
  evaluation.feed(tokens);
  const Value hidden = evaluation.model().hidden_states();
  const int64_t vocabulary = evaluation.model().vocabulary();
  LogitsInMemory result{{1, hidden.tokens(), vocabulary}, std::make_shared<Buffer>()};
  auto* values = reinterpret_cast<float*>(
      result.values->reserve(element_count(result.shape) * size_of(DType::kFloat32)));
  evaluation.for_each_logits(hidden, vocabulary, [&](int64_t first, const Value& logits) {
    for (int64_t token = 0; token < logits.tokens(); ++token) {
      std::copy_n(logits.data() + token * logits.width(), logits.width(),
                  values + token * vocabulary + first);
    }
  });
  say_coverage(coverage_of(evaluation.backend()), notes);
  return result;
}

Generation run_generation(const GenerateArguments& arguments, Notes& notes) {
  const bool is_text = arguments.prompt.has_value();
  if (arguments.chat && !is_text) fail("--chat needs --prompt, with the user's message as text.");
  if (is_text == arguments.tokens.has_value())
    fail("give either --tokens, such as 1,2,3, or --prompt.");
  Generation result{is_text ? Tokens{} : tokens_of(arguments.tokens)};
  const ModelRequest request = checkpoint_request(arguments, notes);
  const Identity known = open_runnable(arguments, request, notes);
  const Path tokenizer =
      is_text ? tokenizer_for("--prompt", arguments.tokenizer, request, known) : Path();
  if (arguments.chat) {
    result.prompt = encode_chat(
        tokenizer,
        apply_chat_template({tokenizer.parent_path(), known.files}, *arguments.prompt, notes));
  } else if (is_text) {
    result.prompt = encode_texts(tokenizer, {*arguments.prompt})[0];
  }
  if (result.prompt.empty()) fail("--prompt makes no tokens. Give some text.");
  const Tokens stops = arguments.no_stop ? Tokens{} : stop_ids_of(known).value_or(Tokens{});
  const int64_t max_tokens = parse_count(arguments.max_tokens, "--max-tokens").value_or(16);
  result.tokens = generate(known, result.prompt, max_tokens, stops, resources_of(arguments)).tokens;
  if (is_text) result.text = decode_continuation(tokenizer, result.prompt, result.tokens);
  return result;
}

std::string format_generation_json(const Generation& generation) {
  Json result = {{"schema", 1}, {"prompt", generation.prompt}, {"tokens", generation.tokens}};
  if (generation.text) result["text"] = *generation.text;
  return format_json(result);
}

Perplexity run_perplexity(const PerplexityArguments& arguments, Notes& notes) {
  if (arguments.text.has_value() == arguments.tokens.has_value())
    fail("give either --text with a file, or --tokens, such as 1,2,3.");
  const std::optional<int64_t> context = parse_count(arguments.context, "--context");
  if (context && *context < kLeastScoredTokens)
    fail("--context must be {} or more, since a window's first token is not predicted.",
         kLeastScoredTokens);
  const Resources resources = resources_of(arguments);
  Tokens tokens = arguments.text ? Tokens{} : tokens_of(arguments.tokens);
  const std::string text = arguments.text ? read_text(user_path(*arguments.text)) : "";
  const ModelRequest request = checkpoint_request(arguments, notes);
  const Identity known = open_runnable(arguments, request, notes);
  if (arguments.text)
    tokens = encode_texts(tokenizer_for("--text", arguments.tokenizer, request, known), {text})[0];
  require_enough_tokens(tokens, arguments.text.value_or("--tokens"));
  return measure_perplexity(
      known, tokens,
      context ? *context
              : choose_context(known, known.context_length, std::ssize(tokens), resources, notes),
      resources);
}

std::string format_perplexity_json(const Perplexity& perplexity) {
  return format_json({{"schema", 1},
                      {"perplexity", perplexity.value()},
                      {"loss", perplexity.loss},
                      {"tokens", perplexity.tokens},
                      {"context", perplexity.context},
                      {"windows", perplexity.windows}});
}

}  // namespace tensorferry
