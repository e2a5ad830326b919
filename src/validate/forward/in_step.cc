// Runs both sides block by block. The subject runs each block twice: on its own stream, for the
// error from end to end, and on the reference's input, so that a fault shows where it is and does
// not hide the next one. Where both sides hand an operation the same bits, it is done once.

#include <cmath>

#include "base/error.h"
#include "validate/forward/forward_parts.h"
#include "validate/forward/quantizing_cost.h"
#include "validate/forward/reach.h"

namespace tensorferry {
namespace {

// While its own stream is this close, one run serves for both.
constexpr double kSameStream = 1e-6;
// Rounding can tip a router's near-tie, and the other expert then gives something else entirely. So
// the subject follows the reference through ties this close: in block limits, and in its own drift.
constexpr double kRouterSlack = 2;
constexpr double kDriftSlack = 8;

class InStep {
 public:
  // It keeps references to the architectures that the two are to run as.
  InStep(const Subject& subject, const Architecture& ours, const Subject& reference,
         const Architecture& theirs, const Tokens& tokens, const Resources& resources,
         CheckResult& result)
      : subject_(subject),
        cost_(subject, reference, resources),
        room_(room_for_shared_work(subject.architecture(), std::ssize(tokens), resources)),
        store_(store_for(subject.architecture(), std::ssize(tokens), 2, resources, 0, room_)),
        shared_(store_, room_),
        ours_(subject.known, ours, store_, false),
        theirs_(reference.known, theirs, store_, false),
        limits_(subject, reference),
        progress_(resources.progress),
        result_(result) {
    ours_.feed(tokens);
    theirs_.feed(tokens);
    theirs_.backend().offer_to(shared_);
    ours_.backend().take_from(shared_);
  }

  void run_layers() {
    expected_ = theirs_.model().embed();
    own_ = ours_.model().embed();
    shared_.clear();
    judge({Block::kEmbedding}, distance_between(own_.x, expected_.x));
    if (own_.per_layer_inputs.memory)
      judge({Block::kPerLayerEmbedding},
            distance_between(own_.per_layer_inputs, expected_.per_layer_inputs));
    const std::vector<Stage>& stages = theirs_.model().stages();
    for (size_t i = 0; i < stages.size(); ++i) {
      const Stage& stage = stages[i];
      run_stage(stage, ours_.model().stages()[i], i + 1 == stages.size());
      if (stage.layer >= 0 && stages[i + 1].layer != stage.layer)
        close_layer(stage.layer, distance_between(own_.stream, expected_.stream));
    }
  }

  LogitMetrics run_head() {
    const int64_t rows = ours_.model().vocabulary();
    const int64_t shared = std::min(rows, theirs_.model().vocabulary());
    const bool apart = distance_between(own_.x, head_input_).relative_error > kSameStream;
    LogitMetrics metrics(own_.x.tokens(), store_.pool());
    DistanceSums head(own_.x.tokens());
    theirs_.for_each_logits(expected_.x, shared, [&](int64_t first, const Value& expected) {
      const Value synced = ours_.model().logits(head_input_, first, expected.width());
      head.add(synced, expected);
      metrics.add(first, apart ? ours_.model().logits(own_.x, first, expected.width()) : synced,
                  expected);
      shared_.clear();
    });
    for (int64_t first = shared; first < rows; first += ParamStore::kVocabularyRange) {
      metrics.add_extra(ours_.model().logits(own_.x, first,
                                             std::min(ParamStore::kVocabularyRange, rows - first)));
    }
    judge({Block::kHead}, head.result());
    return metrics;
  }

  const Limits& limits() const { return limits_; }
  QuantizingCost& cost() { return cost_; }
  int64_t shared_operations() const { return shared_.taken(); }
  Coverage coverage() { return coverage_of(ours_.backend()); }

 private:
  void run_stage(const Stage& stage, const Stage& own_stage, bool is_last) {
    const double drift = distance_between(own_.x, expected_.x).relative_error;
    Activations synced = expected_;
    theirs_.model().run(stage, expected_);
    const double slack = kRouterSlack * limits_.block(Block::kMlp);
    ours_.backend().follow(&theirs_.backend(), slack);
    ours_.model().run(stage, synced);
    ours_.backend().follow(&theirs_.backend(),
                           slack + kDriftSlack * std::min(drift, limits_.logits()));
    if (drift > kSameStream || own_stage.has_side_inputs) {
      ours_.model().run(stage, own_);
    } else {
      own_.x = synced.x;
    }
    shared_.clear();
    judge(stage, is_last ? match_final_norm(synced.x) : distance_between(synced.x, expected_.x));
    theirs_.model().finish(stage, expected_);
    ours_.model().finish(stage, own_);
  }

  // One side may scale its logits where the other has that factor in its final norm, as an export
  // does under normalize_embedding_logits. If neither has made up for it, the head will diverge.
  Distance match_final_norm(const Value& actual) {
    head_input_ = expected_.x;
    const Distance plain = distance_between(actual, expected_.x);
    const double factor = theirs_.logit_scale() / ours_.logit_scale();
    if (factor == 1) return plain;
    const Value scaled = theirs_.backend().scale_and_cap(expected_.x, factor, 0);
    const Distance folded = distance_between(actual, scaled);
    if (folded.relative_error > limits_.block(Block::kNorm)) return plain;
    head_input_ = scaled;
    return folded;
  }

  void judge(const Stage& stage, const Distance& distance) {
    const double limit = limits_.block(stage.block, cost_.roundoff(stage));
    cost_.note(stage, distance);
    result_.tables["blocks"].push_back({{"layer", stage.layer},
                                        {"block", name_of(stage.block)},
                                        {"role", stage.name()},
                                        {"relative_error", distance.relative_error},
                                        {"cosine", distance.cosine},
                                        {"limit", limit}});
    if (distance.relative_error <= limit || cost_.excuses(stage, distance, result_)) return;
    const std::string name = replace_all(replace_all(stage.name(), "_", " "), "mlp", "MLP");
    const bool is_first =
        result_.facts.emplace("first_divergence", place_text(stage.layer) + name_of(stage.block))
            .second;
    Finding& finding = result_.error(
        "diverges",
        fmt::format(
            "{}the {} diverges{}: relative error {:.3g} against a limit of {:.2g}, cosine {:.6f}",
            place_text(stage.layer), name, is_first ? " first" : "", distance.relative_error, limit,
            distance.cosine),
        "Look for a finding of compare (wrong weights) or of config (wrong settings) for this "
        "layer.");
    finding.layer = stage.layer;
    finding.role = stage.name();
    finding.facts = {{"block", name_of(stage.block)},
                     {"relative_error", distance.relative_error},
                     {"cosine", distance.cosine},
                     {"limit", limit}};
  }

  void close_layer(int64_t layer, const Distance& distance) {
    result_.tables["layers"].push_back({{"layer", layer},
                                        {"relative_error", distance.relative_error},
                                        {"cosine", distance.cosine}});
    if (!progress_) return;
    int64_t bytes = 0;
    for (const auto& [name, tensor] : subject_.tree().tensors) bytes += tensor.bytes();
    progress_(bytes / subject_.architecture().depth() * layer, bytes);
  }

  const Subject& subject_;
  QuantizingCost cost_;
  int64_t room_;  // For the shared work.
  ParamStore store_;
  SharedWork shared_;
  Evaluation ours_;
  Evaluation theirs_;
  Limits limits_;
  const ProgressCallback& progress_;
  CheckResult& result_;
  Activations own_;       // What the subject's last block gave on its own stream.
  Activations expected_;  // And the reference's.
  Value head_input_;      // The reference's, at the scale that the subject's head takes.
};

// KL over the shared ids cannot see the others.
void judge_vocabulary(const Subject& subject, const Subject& reference, const LogitMetrics& metrics,
                      CheckResult& result) {
  constexpr double kNoticeable = 1e-3;
  const int64_t rows = subject.known.model.form.vocab_rows;
  const int64_t tokens = reference.architecture().vocab;
  const bool reference_may_pad = reference.tree().side == Side::kMaxText && !reference.known.config;
  const bool cut_by_maxtext = find_preset(subject.known.model.name()).cuts_vocabulary(rows, tokens);
  if ((rows < tokens && !reference_may_pad && !cut_by_maxtext) ||
      (rows > reference.known.model.form.vocab_rows && subject.tree().side == Side::kHf)) {
    result.error("vocab-padding",
                 fmt::format("the model gives {} logits, and the reference {}", rows, tokens),
                 fmt::format("Convert again with a vocabulary of {}.", tokens));
  } else if (const double probability = metrics.extra_probability(); probability > kNoticeable) {
    result
        .error("vocab-padding",
               fmt::format("the {} ids of padding take up to {:.2g} of the probability",
                           rows - tokens, probability),
               "Mask them when sampling, or convert without padding.")
        .severity = metrics.extra_is_zero() ? Severity::kWarning : Severity::kError;
  }
}

}  // namespace

void compare_in_step(const Subject& subject, const Subject& reference, const Tokens& tokens,
                     const ForwardOptions& options, const Resources& resources,
                     CheckResult& result) {
  const std::optional<double>& max_kl = options.max_kl;
  Architecture ours = subject.architecture();
  Architecture theirs = reference.architecture();
  const Strings lowered =
      options.tokens.empty() ? bring_within_reach(std::ssize(tokens), ours, theirs) : Strings{};
  InStep both(subject, ours, reference, theirs, tokens, resources, result);
  both.run_layers();
  const LogitMetrics metrics = both.run_head();
  result.facts.merge(metrics.facts());
  result.facts["shared_operations"] = both.shared_operations();
  const Limits& limits = both.limits();
  const double error = metrics.distance().relative_error;
  // What quantising may cost from end to end is for the user to say, with max_kl_div.
  const bool is_close =
      both.cost().is_empty()
          ? error <= limits.logits() && (max_kl || metrics.mean_kl() <= limits.mean_kl())
          : std::isfinite(error);
  if (!result.failed() && !is_close) {
    Finding& finding = result.error(
        "logits-differ",
        fmt::format("no one block diverges, but the logits do: relative error {:.3g} "
                    "(limit {:.2g}), mean KL {:.3g} (limit {:.2g})",
                    error, limits.logits(), metrics.mean_kl(), limits.mean_kl()),
        "Look for a small difference in every layer with the compare and config checks.");
    // Linear attention norms outputs that may be nearly zero, so no limit holds for every model.
    // The same goes for the gates on per-layer inputs.
    if ((ours.linear() != nullptr || ours.per_layer_input) && limits.has_rounded_weights() &&
        std::isfinite(error)) {
      finding.severity = Severity::kWarning;
      finding.fix = fmt::format(
          "{} magnifies the rounding of weights. If the compare and config checks "
          "pass, only a wider --dtype brings the logits closer.",
          ours.per_layer_input ? "The per-layer input" : "Linear attention");
    }
  }
  if (max_kl) gate_on_max_kl(metrics, *max_kl, "the reference", result);
  judge_vocabulary(subject, reference, metrics, result);
  result.summary =
      fmt::format("{}: KL at most {:.2g}, logits within {:.2g}, top-1 {:.1f}%, top-10 {:.1f}%",
                  count_of(tokens.size(), "token"), metrics.max_kl(), metrics.largest_difference(),
                  100 * std::get<double>(result.facts["top1_agreement"]),
                  100 * std::get<double>(result.facts["top10_agreement"]));
  both.cost().report(metrics, result);
  if (const Coverage coverage = both.coverage(); coverage.experts > 0) {
    result.summary += "; " + coverage.text();
    result.facts.merge(
        Facts{{"experts", coverage.experts}, {"experts_never_exercised", coverage.idle}});
  }
  if (!lowered.empty())
    result.summary += fmt::format("; both sides ran with {}", join(lowered, " and "));
  for (const std::string& part : parts_not_reached(ours, std::ssize(tokens)))
    result.summary += "; " + part;
}

}  // namespace tensorferry
