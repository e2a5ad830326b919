#include "compare/value_hypotheses.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "model/family.h"

namespace tensorferry {
namespace {

using Op = Arithmetic::Op;
using Step = ValueHypothesis::Step;
using Hypotheses = std::vector<ValueHypothesis>;

Arithmetic times(double factor) { return {Op::kMultiply, static_cast<float>(factor)}; }

void add_mistake(const Pair& pair, Arithmetic mistake, Explanation explanation, Hypotheses& all) {
  all.push_back({.explanation = std::move(explanation),
                 .steps = {{DType::kFloat32, pair.forth}, {pair.subject.tensor->dtype, mistake}},
                 .roundings = ValueHypothesis::kLoose,
                 .least_differing = telling_differences(pair),
                 .mistake = mistake});
}

constexpr const char* kFoldOnce =
    "Fold the scale in exactly once, and only for a family that needs it; `tensorferry convert` "
    "does.";

void add_wrong_powers(const Pair& pair, double square, const char* code, const char* what,
                      Hypotheses& all) {
  for (const double power : {0.5, -0.5, 1.0, -1.0}) {
    const std::string text =
        fmt::format("is {:.4g} times what it should be: {} ({:g}) to the power {:g}",
                    std::pow(square, power), what, square, power);
    add_mistake(pair, times(std::pow(square, power)), {code, text, kFoldOnce}, all);
  }
}

void add_logit_scales(const Pair& pair, const Architecture& a, Hypotheses& all) {
  for (const double power : {0.5, -0.5, 1.0, -1.0}) {
    const double factor = std::pow(a.embed, power);
    add_mistake(
        pair, times(factor),
        {"logit-scale",
         fmt::format(
             "is {:.4g} times what it should be: the hidden size ({}) to the power {:g}. "
             "An export divides it by that size's root under normalize_embedding_logits=true",
             factor, a.embed, power),
         "Give normalize_embedding_logits as the model was trained, both to convert and to "
         "compare. "
         "A model that was imported from Hugging Face needs false."},
        all);
  }
}

void add_other_constant(const Pair& pair, Arithmetic arithmetic, const char* code,
                        const std::string& text, Hypotheses& all) {
  all.push_back(
      {{code, text, "Convert again with the model's own constant; `tensorferry convert` does."},
       {{pair.subject.tensor->dtype, arithmetic}}});
}

void add_query_scales(const Pair& pair, const LayerSpec& layer, Hypotheses& all) {
  const auto head = static_cast<double>(layer.heads().head_dim);
  const double scalar = layer.query_scalar;
  // Gemma 4 scales nothing, where a converter may have taken it for a family that does.
  if (scalar == 1) return add_wrong_powers(pair, head, "query-scale", "the head size", all);
  add_wrong_powers(pair, scalar, "query-scale", "the query scalar", all);
  if (scalar == head || pair.forth.is_none()) return;
  const Fold by_head = Fold::over_root_of(head);
  add_other_constant(
      pair, pair.forth.constant < 1 ? by_head.to_maxtext : by_head.to_hf, "query-scale",
      fmt::format("was scaled by the head size ({:g}), not query_pre_attn_scalar ({:g})", head,
                  scalar),
      all);
  add_wrong_powers(pair, head, "query-scale", "the head size", all);
}

void add_embedding_scales(const Pair& pair, const Architecture& a, Hypotheses& all) {
  add_wrong_powers(pair, static_cast<double>(a.embed), "embedding-scale", "the hidden size", all);
  if (pair.forth.is_none()) return;
  const auto root = static_cast<float>(std::sqrt(a.embed));
  const float rounded = rounded_to(DType::kBFloat16, root);
  const float own = pair.forth.constant;
  const float other = own == root ? rounded : root;
  add_other_constant(
      pair, {pair.forth.op, other}, "embedding-scale",
      fmt::format(
          "was scaled by {:.7g}, where this family rounds the root of the hidden size to {:.7g}",
          other, own),
      all);
  // Gemma 3's constant is rounded, so its powers are not quite those of the hidden size.
  add_wrong_powers(pair, static_cast<double>(rounded) * rounded, "embedding-scale",
                   "the hidden size, rounded", all);
}

std::string how_norm_is_stored(const Pair& pair, const Family& family) {
  if (pair.forth.op == Op::kAdd || pair.round_trip.to_hf.op == Op::kAdd) {
    return fmt::format(
        "Hugging Face's {} stores this norm less one, and MaxText does not, so that offset is "
        "applied exactly once.",
        family.title);
  }
  // Linear attention's own norm is a plain one.
  const bool is_centered = family.has_zero_centered_norms(Side::kHf) &&
                           family.has_zero_centered_norms(Side::kMaxText) &&
                           pair.role != Role::kLinearNorm && pair.role.tower == Tower::kNone;
  return fmt::format("In {}, this norm {} on both sides, so a conversion adds nothing to it.",
                     family.title, is_centered ? "is zero-centred" : "is stored as it is used");
}

void add_norm_offsets(const Pair& pair, const Family& family, Hypotheses& all) {
  for (const float offset : {1.0F, -1.0F, 2.0F, -2.0F}) {
    add_mistake(pair, {Op::kAdd, offset},
                {"norm-offset",
                 fmt::format("is {:g} too {}", std::abs(offset), offset > 0 ? "high" : "low"),
                 fmt::format("{} {:g}. {}", offset > 0 ? "Subtract" : "Add", std::abs(offset),
                             how_norm_is_stored(pair, family))},
                all);
  }
}

// float16 holds every bfloat16 within its range, so there the few values outside it are evidence.
int64_t telling_losses(const Pair& pair, DType narrow) {
  constexpr int64_t kManyElements = 256;
  const DType ours = pair.subject.tensor->dtype;
  const bool loses_only_range =
      narrow == DType::kFloat16 && ours == DType::kBFloat16 && pair.reference.tensor->dtype == ours;
  if (loses_only_range && pair.count() >= kManyElements) return 1;
  return size_of(ours) == 2 ? kTellingDifferences : telling_differences(pair);
}

void add_precision_losses(const Pair& pair, bool from_subject, Hypotheses& all) {
  const Arithmetic fold = from_subject ? pair.back : pair.forth;
  const Step store{(from_subject ? pair.reference : pair.subject).tensor->dtype, {}};
  const auto add = [&](const std::string& how, std::vector<Step> steps,
                       int64_t least = kTellingDifferences) {
    steps.push_back(store);
    all.push_back({{"precision-loss",
                    fmt::format("{}{}", from_subject ? "differs because the reference " : "", how),
                    "Convert again from the original, folding in float32 and rounding once."},
                   std::move(steps),
                   0,
                   from_subject,
                   least});
  };
  for (const DType narrow : {DType::kBFloat16, DType::kFloat16}) {
    const std::string passed = fmt::format("passed through {}", name_of(narrow));
    const int64_t least = telling_losses(pair, narrow);
    add(passed, {{narrow, fold}}, least);
    add(passed, {{store.dtype, fold}, {narrow, {}}}, least);
    if (fold.is_none()) continue;
    add(passed, {{narrow, {}}, {DType::kFloat32, fold}}, least);
    const std::string folded = fmt::format("had its constant folded in {}", name_of(narrow));
    add(folded, {{narrow, {}}, {narrow, fold}});
    add(folded, {{narrow, {}}, {narrow, {fold.op, rounded_to(narrow, fold.constant)}}});
  }
  add("was truncated to bfloat16, not rounded", {{DType::kFloat32, fold, true}});
}

// Two casts from one wider original differ only where a fold lies between their roundings.
void add_separate_casts(const Pair& pair, Hypotheses& all) {
  const DType ours = pair.subject.tensor->dtype;
  const DType theirs = pair.reference.tensor->dtype;
  if (pair.forth.is_none() || size_of(ours) != 2 || size_of(theirs) != 2) return;
  const bool scales = pair.forth.op != Op::kAdd;
  int exponent = 0;
  const bool is_power_of_two = std::frexp(pair.forth.constant, &exponent) == 0.5F;
  // That changes no digit, but for those of float16's subnormals.
  if (scales && is_power_of_two && ours == DType::kBFloat16 && theirs == ours) return;
  // Any other scale moves a good share of the roundings.
  constexpr int64_t kElementsPerDifference = 1024;
  all.push_back(
      {.explanation = {"precision-loss",
                       "differs by no more than both sides' rounding, as when each was cast from a "
                       "wider original",
                       "For an exact answer, compare with that original.", true},
       .steps = {{DType::kFloat32, pair.forth}},
       .roundings = 2,
       .least_differing = scales && !is_power_of_two ? pair.count() / kElementsPerDifference : 1});
}

bool is_table_type(DType dtype) { return dtype == DType::kInt32 || dtype == DType::kInt64; }

// An id that float32 cannot hold becomes `inexact`, unless that is 0.
template <typename Id>
void widen_ids(const std::byte* data, float* values, int64_t count, float inexact) {
  for (int64_t i = 0; i < count; ++i) {
    Id id = 0;
    std::memcpy(&id, data + i * sizeof(Id), sizeof(Id));
    values[i] = static_cast<float>(id);
    if (inexact != 0 && static_cast<long double>(id) != values[i]) values[i] = inexact;
  }
}

void widen_any(const std::byte* data, DType dtype, float* values, int64_t count,
               float inexact = 0) {
  if (dtype == DType::kInt32) return widen_ids<int32_t>(data, values, count, inexact);
  if (dtype == DType::kInt64) return widen_ids<int64_t>(data, values, count, inexact);
  widen(data, dtype, values, count);
}

Hypotheses table_losses(const Pair& pair) {
  Hypotheses all;
  for (const DType narrow : {DType::kBFloat16, DType::kFloat16}) {
    all.push_back({{"precision-loss",
                    fmt::format("is a table of integers that passed through {}", name_of(narrow)),
                    "Convert again, leaving integers as they are."},
                   {{narrow, {}}}});
    all.back().least_differing = telling_differences(pair);
  }
  return all;
}

}  // namespace

int64_t telling_differences(const Pair& pair) {
  return std::min(kTellingDifferences, pair.count() / 2 + 1);
}

ValueHypothesis only_rounding(const Pair& pair) {
  return {{}, {{DType::kFloat32, pair.forth}}, ValueHypothesis::kLoose};
}

bool ValueHypothesis::holds(const Pair& pair, const PairedRun& run) const {
  constexpr int64_t kBlock = 512;
  const DType ours = pair.subject.tensor->dtype;
  const DType theirs = pair.reference.tensor->dtype;
  const auto tolerance =
      static_cast<float>(roundings * std::max(roundoff_of(ours), roundoff_of(theirs)));
  const auto offsets = [](const Step& step) { return step.arithmetic.op == Op::kAdd; };
  // A sum is rounded at the size of its terms, and float16 has no digits below its subnormals.
  const float floor = std::any_of(steps.begin(), steps.end(), offsets) ? 2 : 0x1p-14F;
  std::array<float, kBlock> actual{};
  std::array<float, kBlock> predicted{};
  for (int64_t done = 0; done < run.count; done += kBlock) {
    const int64_t count = std::min(kBlock, run.count - done);
    widen_any(run.subject + done * size_of(ours), ours, (from_subject ? predicted : actual).data(),
              count, NAN);
    widen_any(run.reference + done * size_of(theirs), theirs,
              (from_subject ? actual : predicted).data(), count);
    for (const Step& step : steps) {
      round_through(step.dtype, predicted.data(), count, step.arithmetic);
      for (int64_t i = 0; step.truncates && i < count; ++i) {
        predicted[i] = std::bit_cast<float>(std::bit_cast<uint32_t>(predicted[i]) & 0xFFFF0000);
      }
    }
    for (int64_t i = 0; i < count; ++i) {
      const bool close =
          std::abs(actual[i] - predicted[i]) <= tolerance * (std::abs(predicted[i]) + floor);
      if (actual[i] != predicted[i] && !close &&
          !(std::isnan(actual[i]) && std::isnan(predicted[i])))
        return false;
    }
  }
  return true;
}

std::vector<ValueHypothesis> value_hypotheses(const Pair& pair, const Architecture& architecture) {
  if (is_table_type(pair.subject.tensor->dtype)) return table_losses(pair);
  Hypotheses all;
  for (const Tensor* tensor : {pair.subject.tensor, pair.reference.tensor}) {
    if (!is_plain_float(tensor->dtype)) return all;
  }
  const Role& role = pair.role;
  if (role.kind == Role::kQuery && role.tower == Tower::kNone)
    add_query_scales(pair, architecture.layer(pair.layer), all);
  if (role.is_vocabulary()) add_embedding_scales(pair, architecture, all);
  if (role == Role::kPerLayerEmbedding) {
    add_wrong_powers(pair, static_cast<double>(architecture.per_layer_input->size),
                     "embedding-scale", "hidden_size_per_layer_input", all);
  }
  if (role.is_norm()) add_norm_offsets(pair, *architecture.family, all);
  if (role == Role::kFinalNorm && !architecture.family->has_zero_centered_norms(Side::kHf))
    add_logit_scales(pair, architecture, all);
  add_precision_losses(pair, false, all);
  add_precision_losses(pair, true, all);
  add_separate_casts(pair, all);
  return all;
}

}  // namespace tensorferry
