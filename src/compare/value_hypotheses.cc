#include "compare/value_hypotheses.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/error.h"

namespace tensorferry {
namespace {

using Op = Arithmetic::Op;
using Step = ValueHypothesis::Step;
using Hypotheses = std::vector<ValueHypothesis>;

Arithmetic times(double factor) { return {Op::kMultiply, static_cast<float>(factor)}; }

void add_wrong_powers(const Pair& pair, double square, const char* code, const char* what,
                      Hypotheses& all) {
  const DType dtype = pair.subject.tensor->dtype;
  for (const double power : {0.5, -0.5, 1.0, -1.0}) {
    const std::string text =
        fmt::format("is {:.4g} times what it should be: {} ({:g}) to the power {:g}",
                    std::pow(square, power), what, square, power);
    all.push_back({{code, text,
                    "Fold the scale in exactly once, and only for a family that needs it; "
                    "`tensorferry convert` does."},
                   {{DType::kFloat32, pair.forth}, {dtype, times(std::pow(square, power))}},
                   ValueHypothesis::kLoose});
  }
}

void add_other_constant(const Pair& pair, Arithmetic arithmetic, const char* code,
                        const std::string& text, Hypotheses& all) {
  all.push_back(
      {{code, text, "Convert again with the model's own constant; `tensorferry convert` does."},
       {{pair.subject.tensor->dtype, arithmetic}}});
}

void add_query_scales(const Pair& pair, const Architecture& a, Hypotheses& all) {
  const auto head = static_cast<double>(a.head_dim);
  add_wrong_powers(pair, a.query_scalar, "query-scale", "the query scalar", all);
  if (a.query_scalar == head || pair.forth.is_none()) return;
  const Fold by_head = Fold::over_root_of(head);
  add_other_constant(
      pair, pair.forth.constant < 1 ? by_head.to_maxtext : by_head.to_hf, "query-scale",
      fmt::format("was scaled by the head size ({:g}), not query_pre_attn_scalar ({:g})", head,
                  a.query_scalar),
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

void add_norm_offsets(const Pair& pair, Hypotheses& all) {
  for (const float offset : {1.0F, -1.0F, 2.0F, -2.0F}) {
    all.push_back(
        {{"norm-offset",
          fmt::format("is {:g} too {}", std::abs(offset), offset > 0 ? "high" : "low"),
          "Hugging Face's Gemma stores each norm less one, and MaxText does not. Apply that offset "
          "once, to Gemma alone."},
         {{DType::kFloat32, pair.forth}, {pair.subject.tensor->dtype, {Op::kAdd, offset}}},
         ValueHypothesis::kLoose});
  }
}

void add_precision_losses(const Pair& pair, bool from_subject, Hypotheses& all) {
  const Arithmetic fold = from_subject ? pair.back : pair.forth;
  const Step store{(from_subject ? pair.reference : pair.subject).tensor->dtype, {}};
  const auto add = [&](const std::string& how, std::vector<Step> steps) {
    steps.push_back(store);
    all.push_back({{"precision-loss",
                    fmt::format("{}{}", from_subject ? "differs because the reference " : "", how),
                    "Convert again from the original, folding in float32 and rounding once."},
                   std::move(steps),
                   0,
                   from_subject});
  };
  for (const DType narrow : {DType::kBFloat16, DType::kFloat16}) {
    const std::string passed = fmt::format("passed through {}", name_of(narrow));
    add(passed, {{narrow, fold}});
    add(passed, {{store.dtype, fold}, {narrow, {}}});
    if (fold.is_none()) continue;
    add(passed, {{narrow, {}}, {DType::kFloat32, fold}});
    const std::string folded = fmt::format("had its constant folded in {}", name_of(narrow));
    add(folded, {{narrow, {}}, {narrow, fold}});
    add(folded, {{narrow, {}}, {narrow, {fold.op, rounded_to(narrow, fold.constant)}}});
  }
  add("was truncated to bfloat16, not rounded", {{DType::kFloat32, fold, true}});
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

Hypotheses table_losses() {
  Hypotheses all;
  for (const DType narrow : {DType::kBFloat16, DType::kFloat16}) {
    all.push_back({{"precision-loss",
                    fmt::format("is a table of integers that passed through {}", name_of(narrow)),
                    "Convert again, leaving integers as they are."},
                   {{narrow, {}}}});
  }
  return all;
}

}  // namespace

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
  if (is_table_type(pair.subject.tensor->dtype)) return table_losses();
  Hypotheses all;
  for (const Tensor* tensor : {pair.subject.tensor, pair.reference.tensor}) {
    if (!is_plain_float(tensor->dtype)) return all;
  }
  if (pair.role == "query" || pair.role == "query_bias") add_query_scales(pair, architecture, all);
  if (pair.role == "embedding" || pair.role == "head")
    add_embedding_scales(pair, architecture, all);
  if (pair.role.ends_with("norm")) add_norm_offsets(pair, all);
  add_precision_losses(pair, false, all);
  add_precision_losses(pair, true, all);
  const DType dtype = pair.subject.tensor->dtype;
  if (!pair.forth.is_none() && size_of(dtype) == 2 && size_of(pair.reference.tensor->dtype) == 2) {
    all.push_back({{"precision-loss",
                    "differs by no more than both sides' rounding, as when each was cast from a "
                    "wider original",
                    "For an exact answer, compare with that original.", true},
                   {{DType::kFloat32, pair.forth}},
                   2});
  }
  return all;
}

}  // namespace tensorferry
