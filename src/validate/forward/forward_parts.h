#pragma once

#include "forward/evaluation.h"
#include "validate/checks.h"
#include "validate/forward/logit_metrics.h"

// The three things that the forward check can do. Each adds to its result.
namespace tensorferry {

// The largest errors that rounding can explain.
class Limits {
 public:
  Limits(const Subject& subject, const Subject& reference);

  // Of one block's relative error, when both sides are given the same input. Quantised weights have
  // a roundoff of their own.
  double block(Block block, double quantized_roundoff = 0) const;
  // Of the tokens' mean KL divergence.
  double mean_kl() const;
  // Of the logits' relative error, from end to end.
  double logits() const;
  bool has_rounded_weights() const { return roundoff(std::nullopt) > 0; }

 private:
  // Of one block's weights, or of all.
  double roundoff(std::optional<Block> block) const;

  double narrowest_ = 0;
  std::set<Block> rounded_blocks_;
  bool rounds_embedding_scale_ = false;
};

// Empty if it is a whole model that the forward pass implements.
std::string why_not_run(const Subject& side);

// Without tokens of the user's own, long windows and the like are lowered to act on these.
void compare_in_step(const Subject& subject, const Subject& reference, const Tokens& tokens,
                     const ForwardOptions& options, const Resources& resources,
                     CheckResult& result);

void compare_with_golden(const Subject& subject, const Path& file, std::optional<double> max_kl,
                         const Resources& resources, CheckResult& result);

// `tie` is the gap between two logits that rounding could reverse.
void decode_prompts(const Subject& subject, const Subject* reference,
                    const std::vector<Tokens>& prompts, int64_t new_tokens, double tie,
                    const Resources& resources, CheckResult& result);

// Upstream's gate: every token strictly below the limit.
void gate_on_max_kl(const LogitMetrics& metrics, double limit, const std::string& against,
                    CheckResult& result);

}  // namespace tensorferry
