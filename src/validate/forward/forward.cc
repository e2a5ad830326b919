#include <algorithm>
#include <random>

#include "base/error.h"
#include "forward/generate.h"
#include "validate/forward/forward_parts.h"
#include "validate/forward/text_prompts.h"
#include "validate/shapes/causes.h"

namespace tensorferry {
namespace {

// RoPE faults hardly show in a few tokens.
constexpr size_t kDefaultTokens = 512;
constexpr size_t kDefaultPromptTokens = 8;

Tokens drawn_tokens(int64_t vocabulary) {
  std::mt19937_64 random(1);
  Tokens tokens(kDefaultTokens);
  for (int64_t& token : tokens) token = static_cast<int64_t>(random() % vocabulary);
  return tokens;
}

bool have_same_stages(const Architecture& a, const Architecture& b) {
  const auto are_alike = [](const LayerSpec& x, const LayerSpec& y) {
    return x.norms == y.norms && (x.experts && x.mlp > 0) == (y.experts && y.mlp > 0);
  };
  const auto streams = [](const Architecture& of) {
    return of.hyper_connections.value_or(HyperConnections{}).streams;
  };
  const auto ngram_layer = [](const Architecture& of) {
    return of.ngram_embedding ? of.ngram_embedding->layer : -1;
  };
  return ngram_layer(a) == ngram_layer(b) &&
         (a.attn_res_block_size > 0) == (b.attn_res_block_size > 0) &&
         a.per_layer_input.has_value() == b.per_layer_input.has_value() &&
         streams(a) == streams(b) &&
         std::equal(a.layers.begin(), a.layers.end(), b.layers.begin(), b.layers.end(), are_alike);
}

void run_parts(const Subject& subject, const Subject* reference, const ForwardOptions& options,
               const Resources& resources, CheckResult& result) {
  const Architecture& a = subject.architecture();
  Tokens tokens = options.tokens;
  if (tokens.empty())
    tokens = drawn_tokens(
        std::min(a.vocab, (reference == nullptr ? subject : *reference).architecture().vocab));
  double tie = 0;
  if (reference != nullptr) {
    const Architecture& b = reference->architecture();
    if (!have_same_stages(a, b)) {
      result.summary = "the two sides cannot run in step";
      result.error(
          "layer-count",
          fmt::format("the model has {} layers and the reference {}, or their norms differ",
                      a.depth(), b.depth()),
          "Use the reference that this checkpoint was converted from.");
      return;
    }
    compare_in_step(subject, *reference, tokens, options, resources, result);
    // Two logits that each moved by the noise may have changed places.
    tie = result.failed() ? 0 : 2 * std::get<double>(result.facts["max_logit_difference"]);
  }
  if (!options.golden_logits.empty())
    compare_with_golden(subject, options.golden_logits, options.max_kl, resources, result);
  std::vector<Tokens> prompts = options.prompts;
  const TextPrompts text(options.text_prompts, subject, reference, result);
  prompts.insert(prompts.end(), text.tokens().begin(), text.tokens().end());
  tokens.resize(std::min(tokens.size(), kDefaultPromptTokens));
  if (options.decode && prompts.empty()) prompts = {tokens};
  decode_prompts(subject, reference, prompts, options.new_tokens, tie, resources, result);
  text.add_text(result);
}

}  // namespace

std::string why_not_run(const Subject& side) {
  const std::string path = side.tree().checkpoint.path;
  if (side.basis == Basis::kNone || side.basis == Basis::kShapes) {
    return fmt::format("{} does not say which model it is; pass --model", path);
  }
  if (std::string reason = why_not_runnable(side.known); !reason.empty()) return reason;
  if (mismatches_of(side.tree(), side.known.model).count() > 0) {
    return fmt::format("the tensors of {} do not make a whole model", path);
  }
  return "";
}

void gate_on_max_kl(const LogitMetrics& metrics, double limit, const std::string& against,
                    CheckResult& result) {
  if (metrics.max_kl() < limit) return;
  result.error(
      "kl-limit",
      fmt::format("a token's KL divergence from {} is {:.3g}, which is not below max_kl_div={:g}",
                  against, metrics.max_kl(), limit),
      "Find the cause with --reference, or raise max_kl_div if the dtypes explain it.");
}

void decode_prompts(const Subject& subject, const Subject* reference,
                    const std::vector<Tokens>& prompts, int64_t new_tokens, double tie,
                    const Resources& resources, CheckResult& result) {
  const Tokens stops =
      stop_ids_of((reference == nullptr ? subject : *reference).known).value_or(Tokens{});
  for (const Tokens& prompt : prompts) {
    const Continuation ours = generate(subject.known, prompt, new_tokens, stops, resources);
    Facts& row = result.tables["decodes"].emplace_back(
        Facts{{"prompt", prompt}, {"continuation", ours.tokens}});
    if (reference == nullptr) continue;
    const Continuation theirs = generate(reference->known, prompt, new_tokens, stops, resources);
    row["reference_continuation"] = theirs.tokens;
    const size_t at = std::mismatch(ours.tokens.begin(), ours.tokens.end(), theirs.tokens.begin(),
                                    theirs.tokens.end())
                          .first -
                      ours.tokens.begin();
    const bool differs = ours.tokens != theirs.tokens;
    const bool near_tie = differs && theirs.margins[at] <= tie && ours.margins[at] <= tie;
    row["verdict"] = std::string(!differs ? "equal" : near_tie ? "near-tie" : "different");
    if (!differs || near_tie) continue;
    result.error(
        "decode-differs",
        fmt::format("after {}, new token {} is {} but the reference's is {}, by a margin of {:.3g}",
                    format_tokens(prompt), at, ours.tokens[at], theirs.tokens[at],
                    theirs.margins[at]),
        "See where the forward pass first diverges.");
  }
}

CheckResult check_forward(const Subject& subject, const Subject* reference,
                          const ForwardOptions& options, const Resources& resources) {
  for (const Subject* side : {&subject, reference}) {
    if (const std::string reason = side == nullptr ? "" : why_not_run(*side); !reason.empty())
      return CheckResult::skip(reason);
  }
  CheckResult result;
  try {
    run_parts(subject, reference, options, resources, result);
  } catch (const ShapeError& shape_error) {
    if (result.summary.empty())
      result.summary =
          fmt::format("stops at {}{}", place_text(shape_error.layer), shape_error.operation);
    result.error(shape_error.code, shape_error.what(), shape_error.fix).layer = shape_error.layer;
  } catch (const DamageError& error) {
    return CheckResult::skip(error.problem());
  }
  for (const std::string& part : parts_not_run(subject.known)) result.summary += "; " + part;
  if (reference == nullptr && options.golden_logits.empty()) {
    // Any model decodes something, so text alone is no pass.
    result.skipped = true;
    result.summary = "there is no --reference, so the continuations are only for reading";
  }
  return result;
}

}  // namespace tensorferry
