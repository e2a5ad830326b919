#include "forward/perplexity.h"

#include <algorithm>
#include <bit>
#include <span>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/units.h"
#include "kernels/distances.h"
#include "model/hf_model.h"

namespace tensorferry {
namespace {

// Shorter windows would say more about the window than about the model.
constexpr int64_t kLeastChosenContext = 128;

// One token's loss, from its logits range by range.
class TokenLoss {
 public:
  void add(const float* logits, int64_t first, int64_t count, int64_t target) {
    const double before = highest_;
    highest_ = std::max<double>(highest_, *std::max_element(logits, logits + count));
    const SoftmaxSums sums = sum_softmaxes({logits, highest_}, {logits, highest_}, count);
    // That gap is 0, or NaN if any logit is not finite.
    total_ = total_ * std::exp(before - highest_) + sums.actual + sums.weighted_gap;
    if (target >= first && target < first + count) of_target_ = logits[target - first];
  }
  double value() const { return highest_ + std::log(total_) - of_target_; }

 private:
  double highest_ = -INFINITY;
  double total_ = 0;
  double of_target_ = 0;
};

// The sum of the losses of all tokens but the first.
double loss_of_window(const KnownModel& known, std::span<const int64_t> window,
                      const Resources& resources) {
  const Architecture& a = known.model.architecture;
  ParamStore store = store_for_loss(a, std::ssize(window), resources);
  Evaluation evaluation(known, store, false);
  evaluation.feed({window.begin(), window.end()});
  const Value hidden = evaluation.model().hidden_states();
  const int64_t predictions = hidden.tokens() - 1;
  double sum = 0;
  for (int64_t start = 0; start < predictions; start += kLossTokens) {
    const int64_t count = std::min(kLossTokens, predictions - start);
    const Value part = make_value(count, hidden.features());
    std::copy_n(hidden.data() + start * hidden.width(), count * hidden.width(), part.data());
    std::vector<TokenLoss> losses(count);
    evaluation.for_each_logits(part, a.vocab, [&](int64_t first, const Value& logits) {
      store.pool().parallel_for(count, [&](int64_t i, int /*thread*/) {
        losses[i].add(logits.data() + i * logits.width(), first, logits.width(),
                      window[start + i + 1]);
      });
    });
    for (const TokenLoss& loss : losses) sum += loss.value();
  }
  return sum;
}

}  // namespace

std::string Perplexity::extent() const {
  std::string all = fmt::format("on {} tokens", format_grouped(tokens));
  if (windows == 1) return all;
  return fmt::format("{}, in {} windows of up to {}", all, format_grouped(windows),
                     format_grouped(context));
}

void require_enough_tokens(const Tokens& tokens, const std::string& origin) {
  if (std::ssize(tokens) >= kLeastScoredTokens) return;
  fail(
      "{} is too short: it has {}, and perplexity needs at least {}, since the first is not "
      "predicted. Give a longer text.",
      origin, count_of(tokens.size(), "token"), kLeastScoredTokens);
}

int64_t choose_context(const KnownModel& known, std::optional<int64_t> stated_length,
                       int64_t tokens, const Resources& resources, Notes& notes) {
  const int64_t length =
      known.config ? context_length(*known.config) : stated_length.value_or(tokens);
  const int64_t wanted = std::clamp(length, kLeastScoredTokens, tokens);
  int64_t context = wanted;
  while (context > kLeastChosenContext && !loss_fits(known.model.architecture, context, resources))
    context = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(context - 1)));
  if (context < wanted) {
    notes.warn(fmt::format(
        "{} tokens at once do not fit in --memory, so the text is run in windows of {}, which "
        "changes its perplexity. Raise --memory for longer ones.",
        format_grouped(wanted), format_grouped(context)));
  } else if (context < tokens) {
    notes.say(
        fmt::format("the text is longer than the context length, so it is run in windows of {}.",
                    format_grouped(context)));
  }
  notes.flush();
  return context;
}

Perplexity measure_perplexity(const KnownModel& known, const Tokens& tokens, int64_t context,
                              const Resources& resources) {
  require_ids_below(tokens, known.model.architecture.vocab);
  const int64_t predictions = std::ssize(tokens) - 1;
  Perplexity result{.tokens = predictions + 1, .context = std::min(context, predictions + 1)};
  for (int64_t start = 0; start < predictions; start += context - 1) {
    throw_if_interrupted();
    const int64_t count = std::min(context, result.tokens - start);
    result.loss += loss_of_window(known, std::span(tokens).subspan(start, count), resources);
    if (!std::isfinite(result.loss)) {
      throw ShapeError(
          "non-finite",
          "the logits are NaN or infinite, so there is no perplexity. The values check "
          "finds the weight",
          "Convert again, or go back to an earlier step.");
    }
    ++result.windows;
  }
  result.loss /= static_cast<double>(predictions);
  return result;
}

}  // namespace tensorferry
