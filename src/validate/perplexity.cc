#include "validate/perplexity.h"

#include <algorithm>

#include "config/loader/config_file.h"
#include "forward/perplexity.h"
#include "identify/peft_source.h"
#include "model_files/text_file.h"
#include "model_files/tokenizer.h"
#include "storage/location.h"
#include "validate/forward/forward_parts.h"

namespace tensorferry {
namespace {

// Rounding to bfloat16 moves a perplexity by a fraction of a percent.
constexpr double kMostBesideReference = 1.05;
// Fine-tuning may cost something on another kind of text, but seldom this much.
constexpr double kMostAboveBase = 2;

Path path_of_base(const ValidateOptions& options) {
  Notes said_before;
  const auto [ours, theirs] = paths_at_step(options.path, options.reference, options.request.step);
  for (const Path& path : {ours, theirs}) {
    if (path.empty()) continue;
    WeightTree tree = open_weights(path, said_before);
    if (options.request.takes_base_from_run ? tree.side == Side::kMaxText : tree.is_tunix)
      return source_of(std::move(tree), options.request, JoinBase::kNever, said_before)
          .lineage.base;
  }
  if (!options.request.takes_base_from_run) return options.request.base;
  fail("--base run needs a MaxText run. Give the path of the base instead.");
}

struct ScoredModel {
  std::string name;  // Empty for the checkpoint itself.
  const Subject* model;
  std::optional<Perplexity> result;

  std::string key(const char* figure) const { return name.empty() ? figure : name + "_" + figure; }
  std::string title() const { return name.empty() ? "the checkpoint" : "the " + name; }
};

void score(ScoredModel& side, const Tokens& tokens, int64_t context, const Resources& resources,
           CheckResult& result) {
  try {
    side.result = measure_perplexity(side.model->known, tokens, context, resources);
    result.facts[side.key("perplexity")] = side.result->value();
    result.facts[side.key("loss")] = side.result->loss;
  } catch (const ShapeError& error) {
    result.error(error.code, fmt::format("in {}, {}", side.title(), error.what()), error.fix);
  } catch (const DamageError& error) {
    result.error("damaged", error.problem(), "Copy the checkpoint again, or use an earlier step.");
  }
}

void judge_perplexity(const Perplexity& ours, const ScoredModel& other, CheckResult& result) {
  const double ratio = std::exp(ours.loss - other.result->loss);
  const std::string message = fmt::format("the perplexity is {:.5g}, and {}'s is {:.5g}",
                                          ours.value(), other.title(), other.result->value());
  if (other.name == "base" && ratio > kMostAboveBase) {
    result.warning("worse-than-base", message,
                   "Unless training was meant to give up such text, try an earlier step, and check "
                   "the settings that `tensorferry inspect` shows.");
  } else if (other.name == "reference" && std::max(ratio, 1 / ratio) > kMostBesideReference) {
    result.error("perplexity-differs", message,
                 "The compare and forward checks find the cause. Give the model that this one was "
                 "trained from as --base, and not as --reference.");
  }
}

}  // namespace

PerplexityCheck::PerplexityCheck(const Sides& sides, const ValidateOptions& options) {
  if (options.path.empty()) fail("--text needs a checkpoint to run. Give its PATH.");
  const std::string text = read_text(options.text);
  if (options.request.has_base()) {
    Notes said_before;
    base_ = examine(open_source(path_of_base(options), {}, JoinBase::kNever, said_before),
                    &sides.subject, said_before);
  }
  const Path tokenizer = choose_tokenizer(
      options.tokenizer, stated_text({}, options.request.overrides, "tokenizer_path"),
      {tokenizer_folder(sides.subject.known),
       sides.reference ? tokenizer_folder(sides.reference->known) : Path(),
       base_ ? base_->known.files : Path()},
      "--text", options.path);
  tokens_ = encode_texts(tokenizer, {text})[0];
  require_enough_tokens(tokens_, options.text);
}

CheckResult PerplexityCheck::run(const Sides& unmerged, const Resources& resources,
                                 Notes& notes) const {
  const Sides sides = unmerged.adapters.merge() ? unmerged.merged() : unmerged;
  if (const std::string reason = why_not_run(sides.subject); !reason.empty())
    return CheckResult::skip(reason);
  CheckResult result;
  std::vector<ScoredModel> models = {{"", &sides.subject}};
  for (const auto& [name, other] :
       {std::pair("reference", &sides.reference), std::pair("base", &base_)}) {
    if (!*other) continue;
    std::string reason = why_not_run(**other);
    if (reason.empty() && std::ranges::max(tokens_) >= (*other)->architecture().vocab)
      reason = "the text has tokens that it lacks";
    if (!reason.empty()) {
      result.warning("not-checked", fmt::format("the {} has no perplexity: {}", name, reason),
                     "`tensorferry perplexity` on that model alone says more.");
    } else {
      models.push_back({name, &**other});
    }
  }
  int64_t context = std::ssize(tokens_);
  for (const ScoredModel& side : models)
    context = choose_context(side.model->known, std::nullopt, context, resources, notes);
  Strings figures;
  for (ScoredModel& side : models) {
    score(side, tokens_, context, resources, result);
    const std::string figure = side.result ? fmt::format("{:.5g}", side.result->value()) : "none";
    figures.push_back(side.name.empty() ? figure : fmt::format("{}'s {}", side.title(), figure));
    if (side.result && models[0].result) judge_perplexity(*models[0].result, side, result);
  }
  result.facts.merge(Facts{{"tokens", std::ssize(tokens_)}, {"context", context}});
  result.summary = join(figures, ", ");
  if (models[0].result) result.summary += ", " + models[0].result->extent();
  return result;
}

}  // namespace tensorferry
