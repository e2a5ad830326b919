#include "validate/compare/pairing.h"

#include <algorithm>

#include "base/error.h"
#include "model/blocks/lora_factors.h"
#include "model/precision.h"
#include "validate/compare/present_weights.h"

namespace tensorferry {
namespace {

void describe_matrix(const Weight& weight, Pair& pair) {
  const auto& axes = pair.subject.placement.axes;
  const auto first =
      std::find_if(axes.begin(), axes.end(), [](const auto& group) { return !group.empty(); });
  pair.inputs_first = weight.input_dims > 0 && first->front() == 0;
  pair.inputs = weight.input_dims > 0 ? 1 : weight.hf.shape[1];
  for (const size_t axis : KernelAxes(weight).inputs) pair.inputs *= weight.dims[axis].size;
}

// Of the embedding or the head.
size_t token_axis(const Weight& weight) { return weight.role == Role::kEmbedding ? 0 : 1; }
int64_t rows_of(const Weight& weight) { return weight.block[token_axis(weight)]; }
int64_t width_of(const Weight& weight) { return weight.block[1 - token_axis(weight)]; }

class Matcher {
 public:
  Matcher(const Subject& subject, const Subject& reference, CheckResult& result)
      : subject_(subject),
        reference_(reference),
        ours_(subject, reference),
        theirs_(reference, subject),
        result_(result) {}

  std::vector<Pair> match() {
    for (const PresentWeights::Key& key : ours_.order) {
      if (const Weight* other = theirs_.find(key)) match_weights(ours_.weights.at(key), *other);
    }
    match_heads();
    for (const auto part : {&WeightTree::tensors, &WeightTree::vision, &WeightTree::hf_only})
      match_by_name(part);
    report_unpaired(ours_, theirs_, pairs_, result_);
    return std::move(pairs_);
  }

 private:
  bool same_side() const { return ours_.tree.side == theirs_.tree.side; }

  Fold fold_of(const Weight& ours, const Weight& theirs) const {
    if (same_side()) return theirs.fold;
    const bool ours_is_hf = ours_.tree.side == Side::kHf;
    // Only MaxText's settings know of normalize_embedding_logits.
    if (ours.role == Role::kFinalNorm) return ours_is_hf ? theirs.fold : ours.fold;
    // Only config.json knows a query scale that MaxText has folded away.
    const bool is_query = ours.role.kind == Role::kQuery;
    return ours_is_hf && is_query ? ours.fold : theirs.fold;
  }

  Pair make_pair(const Weight& ours, const Weight& theirs) const {
    Pair pair{ours.block, ours_.end_of(ours), theirs_.end_of(theirs)};
    const Fold fold = fold_of(ours, theirs);
    const bool is_hf = ours_.tree.side == Side::kHf;
    if (same_side()) {
      pair.round_trip = is_hf ? fold : fold.inverse();
    } else {
      pair.forth = is_hf ? fold.to_hf : fold.to_maxtext;
      pair.back = is_hf ? fold.to_maxtext : fold.to_hf;
    }
    pair.role = ours.role;
    pair.layer = ours.layer;
    pair.expert = ours.expert;
    if (ours.input_dims > 0 || (ours.hf.shape.size() == 2 && ours.expert < 0))
      describe_matrix(ours, pair);
    for (const Dim& dim : ours.dims) {
      if (dim.rope && dim.size % 2 == 0) pair.head_dim = dim.size;
    }
    return pair;
  }

  // Elsewhere a narrower type is the user's choice, and values are compared as rounded to it.
  void check_precision(const Pair& pair) {
    const Tensor& ours = *pair.subject.tensor;
    const Tensor& theirs = *pair.reference.tensor;
    if (!keeps_precision(ours.name) || size_of(ours.dtype) >= size_of(theirs.dtype)) return;
    Finding& finding = result_.error(
        "precision-loss",
        fmt::format("{}{} was narrowed from {} to {}, and must keep its precision",
                    place_text(pair.layer), ours.name, name_of(theirs.dtype), name_of(ours.dtype)),
        "Convert again with `tensorferry convert`, whose --dtype leaves such tensors as they are.");
    finding.tensor = ours.name;
    finding.layer = pair.layer;
    finding.role = pair.role.row();
    if (!decides_experts(ours.name)) finding.severity = Severity::kWarning;
  }

  void keep(Pair pair) {
    ours_.used.insert(pair.subject.tensor);
    theirs_.used.insert(pair.reference.tensor);
    const DType ours = pair.subject.tensor->dtype;
    const DType theirs = pair.reference.tensor->dtype;
    if (ours == theirs || (is_float(ours) && is_float(theirs))) {
      check_precision(pair);
      if (pair.count() > 0) pairs_.push_back(std::move(pair));
      return;
    }
    result_
        .error("wrong-dtype",
               fmt::format("{} is {}, but {} in the reference", pair.subject.tensor->name,
                           name_of(ours), name_of(theirs)),
               "Convert again, leaving integers as they are.")
        .tensor = pair.subject.tensor->name;
  }

  void match_weights(const Weight& ours, const Weight& theirs) {
    if (ours.is_copy && theirs.is_copy && same_side()) return;
    Pair pair = make_pair(ours, theirs);
    if (ours.role.is_vocabulary() && width_of(ours) == width_of(theirs)) {
      pair.block[token_axis(ours)] = std::min(rows_of(ours), rows_of(theirs));
      check_rows(ours, theirs);
    } else if (ours.block != theirs.block) {
      // Hugging Face's matrices are flat, so they can be equal though their heads are cut
      // otherwise.
      if (!same_side() || ours_.tree.side != Side::kHf || ours.hf.shape != theirs.hf.shape ||
          ours_.tree.is_tunix != theirs_.tree.is_tunix)
        return;
      pair.block = theirs.block;
      pair.subject.placement = pair.reference.placement;
      pair.head_dim = 0;
    }
    keep(std::move(pair));
  }

  // A MaxText tree may have more rows than there are tokens. A Hugging Face model may not.
  void check_rows(const Weight& ours, const Weight& theirs) {
    const int64_t rows = rows_of(ours);
    const int64_t tokens = rows_of(theirs);
    const Subject& longer = rows > tokens ? subject_ : reference_;
    const Subject& shorter = rows > tokens ? reference_ : subject_;
    const bool may_be_padding =
        longer.tree().side == Side::kMaxText && (&longer == &subject_ || !longer.known.config);
    if (rows == tokens ||
        (may_be_padding && (shorter.tree().side == Side::kHf || shorter.known.config)))
      return;
    if (find_preset(shorter.known.model.name())
            .cuts_vocabulary(std::min(rows, tokens), std::max(rows, tokens)))
      return;
    Finding& finding = result_.error(
        "vocab-padding",
        fmt::format("the {} has {} rows and the reference's {}: {}", ours.role.label(), rows,
                    tokens, rows > tokens ? "padding was exported" : "real rows were cut off"),
        fmt::format("Convert again with a vocabulary of {}.", tokens));
    finding.tensor = ours_.tensor_of(ours)->name;
    finding.role = ours.role.row();
  }

  void match_heads() {
    const PresentWeights::Key head{-1, -1, Role::kHead};
    const PresentWeights::Key embedding{-1, -1, Role::kEmbedding};
    const Weight* our_table = ours_.find(embedding);
    const Weight* their_table = theirs_.find(embedding);
    if (our_table == nullptr || their_table == nullptr ||
        our_table->block[1] != their_table->block[1])
      return;
    const auto against_embedding = [&](Pair pair, int64_t rows) {
      pair.role = Role::kTiedHead;
      pair.block = {std::min(rows, their_table->block[0]), their_table->block[1]};
      keep(std::move(pair));
    };
    if (const std::optional<Tensor>& copy = subject_.known.tied_head_copy;
        copy && copy->shape == our_table->hf.shape) {
      Pair pair = make_pair(*our_table, *their_table);
      pair.subject.tensor = &*copy;
      against_embedding(pair, copy->shape[0]);
    }
    const Weight* own_head = ours_.find(head);
    if (own_head != nullptr && reference_.architecture().tied) {
      Pair pair = make_pair(*own_head, *their_table);
      pair.forth = pair.back = {};
      for (std::vector<size_t>& group : pair.subject.placement.axes) group[0] = 1 - group[0];
      against_embedding(pair, rows_of(*own_head));
    }
    if (const Weight* lost = theirs_.find(head); lost != nullptr && subject_.architecture().tied) {
      theirs_.used.insert(theirs_.tensor_of(*lost));
      result_
          .error("tied-head",
                 "the head is tied to the embedding, but the reference has a head of its own",
                 "Convert again with the head untied.")
          .tensor = theirs_.tensor_of(*lost)->name;
    }
  }

  void match_by_name(std::map<std::string, Tensor> WeightTree::*part) {
    if (!same_side()) return;
    for (const auto& [name, tensor] : ours_.tree.*part) {
      const auto other = (theirs_.tree.*part).find(name);
      if (other == (theirs_.tree.*part).end() || other->second.shape != tensor.shape ||
          ours_.used.contains(&tensor))
        continue;
      keep(Pair::of_tensors(tensor, other->second));
    }
  }

  const Subject& subject_;
  const Subject& reference_;
  PresentWeights ours_;
  PresentWeights theirs_;
  CheckResult& result_;
  std::vector<Pair> pairs_;
};

}  // namespace

std::vector<Pair> pair_up(const Subject& subject, const Subject& reference, CheckResult& result) {
  return Matcher(subject, reference, result).match();
}

}  // namespace tensorferry
