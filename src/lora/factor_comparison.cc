#include "lora/factor_comparison.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/interrupt.h"
#include "lora/factor_reader.h"
#include "lora/peft_adapter.h"

namespace tensorferry {
namespace {

using Kind = UpdateDifference::Kind;
// A factor's elements, in the order of the weight's block, for each rank.
using Ranks = std::vector<std::vector<float>>;

// What folding and scaling may cost in float32.
constexpr double kFloat32Slack = 0x1p-21;

// One update in memory, with Hugging Face's values, and with the scale in `b`.
struct LoadedUpdate {
  Ranks a;
  Ranks b;

  void drop_idle_ranks() {
    for (size_t k = b.size(); k-- > 0;) {
      if (std::any_of(b[k].begin(), b[k].end(), [](float value) { return value != 0; })) continue;
      for (Ranks* ranks : {&a, &b}) ranks->erase(ranks->begin() + static_cast<std::ptrdiff_t>(k));
    }
  }
};

class UpdateLoader {
 public:
  explicit UpdateLoader(const std::vector<LoraUpdate>& updates) {
    for (const LoraUpdate& update : updates) {
      entries_.try_emplace(update.weight,
                           Entry{&update, reader_.announce(update.a), reader_.announce(update.b)});
    }
  }

  const LoraUpdate* find(const WeightKey& key) const {
    const auto found = entries_.find(key);
    return found == entries_.end() ? nullptr : found->second.update;
  }

  // It has no ranks for a weight without factors.
  LoadedUpdate load(const WeightKey& key, const std::optional<Weight>& kernel) {
    if (!entries_.contains(key)) return {};
    const auto& [update, a, b] = entries_.at(key);
    LoadedUpdate loaded{ranks_of(update->a, a), ranks_of(update->b, b)};
    const Arithmetic fold = kernel ? update->fold_for(*kernel, Side::kHf) : Arithmetic{};
    for (std::vector<float>& rank : loaded.b) {
      round_through(DType::kFloat32, rank.data(), std::ssize(rank), fold);
      for (float& value : rank) value = static_cast<float>(value * update->scale);
    }
    return loaded;
  }

 private:
  struct Entry {
    const LoraUpdate* update;
    FactorReader::Request a;
    FactorReader::Request b;
  };

  Ranks ranks_of(const Factor& factor, FactorReader::Request request) {
    const FactorReader::Values values(reader_, factor, request);
    std::vector<size_t> axes(factor.block.size() - 1);
    std::iota(axes.begin(), axes.end(), 0);
    const Shape offsets = offsets_along(Box::whole(factor.block), axes, values.strides());
    Ranks ranks(factor.rank());
    for (int64_t k = 0; k < factor.rank(); ++k) {
      for (const int64_t at : offsets)
        ranks[k].push_back(values.data()[at + k * values.strides().back()]);
    }
    return ranks;
  }

  FactorReader reader_;
  std::map<WeightKey, Entry> entries_;
};

struct Distance {
  bool is_within = true;  // Every element is.
  double relative_error = 0;
  double ratio = 1;  // That which fits best.
};

// From `ours` to `times` theirs. NaN is within nothing.
Distance distance(const Ranks& ours, const Ranks& theirs, double slack, double floor,
                  double times = 1) {
  Distance found;
  double errors = 0;
  double squares = 0;
  double products = 0;
  for (size_t k = 0; k < ours.size(); ++k) {
    if (ours[k].size() != theirs[k].size()) return {false, INFINITY};
    for (size_t i = 0; i < ours[k].size(); ++i) {
      const double expected = times * theirs[k][i];
      const double error = std::abs(ours[k][i] - expected);
      found.is_within &= error <= slack * std::abs(expected) + floor;
      errors += error * error;
      squares += expected * expected;
      products += ours[k][i] * expected;
    }
  }
  found.relative_error = errors == 0 ? 0 : std::sqrt(errors / squares);
  if (std::isnan(found.relative_error)) found.relative_error = INFINITY;
  if (squares > 0) found.ratio = products / squares;
  return found;
}

// Values are rounded where they change their type, or were multiplied on the way.
double rounding_between(const Factor& ours, const Factor& theirs, bool is_multiplied) {
  if (ours.tensor.dtype == theirs.tensor.dtype && !is_multiplied) return 0;
  return std::max(roundoff_of(ours.tensor.dtype), roundoff_of(theirs.tensor.dtype));
}

std::optional<UpdateDifference> difference_of(const LoraUpdate& subject, LoadedUpdate ours,
                                              const LoraUpdate& reference, LoadedUpdate theirs,
                                              bool is_folded) {
  const auto found = [&](Kind kind, const Factor& factor, const Distance& far = {}) {
    return UpdateDifference{kind, subject.weight, factor.tensor.name, far.relative_error,
                            far.ratio};
  };
  if (ours.a.size() != theirs.a.size()) {
    ours.drop_idle_ranks();
    theirs.drop_idle_ranks();
    if (ours.a.size() != theirs.a.size()) return found(Kind::kRank, subject.a);
  }
  // float16 loses more than its share of the smallest values.
  const bool has_float16 =
      subject.a.tensor.dtype == DType::kFloat16 || reference.a.tensor.dtype == DType::kFloat16;
  const double floor = has_float16 ? 0x1p-24 : 0x1p-126;
  const Distance a =
      distance(ours.a, theirs.a, rounding_between(subject.a, reference.a, false), floor);
  if (!a.is_within) return found(Kind::kFactorA, subject.a, a);

  const bool is_multiplied = is_folded || subject.scale != reference.scale;
  const double slack = kFloat32Slack + rounding_between(subject.b, reference.b, is_multiplied);
  const double scaled_floor = floor * std::max({1.0, subject.scale, reference.scale});
  const Distance b = distance(ours.b, theirs.b, slack, scaled_floor);
  if (!b.is_within) {
    const bool is_scaled =
        b.ratio != 0 && distance(ours.b, theirs.b, 2 * slack, scaled_floor, b.ratio).is_within;
    return found(is_scaled ? Kind::kScale : Kind::kFactorB, subject.b, b);
  }
  if (a.relative_error > kFloat32Slack) return found(Kind::kRounding, subject.a, a);
  if (b.relative_error > kFloat32Slack) return found(Kind::kRounding, subject.b, b);
  return std::nullopt;
}

}  // namespace

FactorComparison compare_updates(const std::vector<LoraUpdate>& subject,
                                 const std::vector<LoraUpdate>& reference, const Model* model) {
  UpdateLoader ours(subject);
  UpdateLoader theirs(reference);
  const std::optional<WeightIndex> weights =
      model != nullptr ? std::optional(WeightIndex(*model)) : std::nullopt;
  std::set<WeightKey> keys;
  for (const auto* updates : {&subject, &reference}) {
    for (const LoraUpdate& update : *updates) keys.insert(update.weight);
  }
  FactorComparison comparison{std::ssize(keys)};
  for (const WeightKey& key : keys) {
    throw_if_interrupted();
    const std::optional<Weight> kernel = weights ? weights->find(key) : std::nullopt;
    const LoraUpdate* own = ours.find(key);
    const LoraUpdate* other = theirs.find(key);
    if (own != nullptr && other != nullptr) {
      const bool is_folded =
          kernel && !kernel->fold.to_hf.is_none() && own->trained_on != other->trained_on;
      if (auto found = difference_of(*own, ours.load(key, kernel), *other, theirs.load(key, kernel),
                                     is_folded))
        comparison.differences.push_back(*std::move(found));
      continue;
    }
    LoadedUpdate lone = (own != nullptr ? ours : theirs).load(key, kernel);
    lone.drop_idle_ranks();
    if (lone.b.empty()) continue;
    comparison.differences.push_back({own != nullptr ? Kind::kExtra : Kind::kMissing, key,
                                      (own != nullptr ? own : other)->b.tensor.name});
  }
  return comparison;
}

std::vector<LoraUpdate> updates_by_module(const Adapter& adapter) {
  std::vector<LoraUpdate> updates;
  for (const PeftModule& module : modules_of(adapter)) {
    const int64_t rank = module.a.shape[0];
    const Shape block = {module.b.shape[0], module.a.shape[1]};
    const WeightLocation matrix{module.path, block, Placement::identity(2)};
    // Of two parameters in one module, the first is wrapped by the second.
    const bool is_inner = contains(module.a.name, ".base_layer.");
    std::string path = module.path;
    if (module.is_stack()) {
      const bool is_first = is_inner || !adapter.peft->targets_parameter(path + ".down_proj");
      path += is_first ? ".gate_up_proj" : ".down_proj";
    }
    updates.push_back(
        {{-1, {Role::kOther, module.name + (is_inner ? ".base_layer" : "")}},
         stored_factor(module.a, adapter.path, block, matrix, {{kRankAxis}, {1}}, rank),
         stored_factor(module.b, adapter.path, block, matrix, {{0}, {kRankAxis}}, rank),
         adapter.peft->scale_of(path)});
  }
  return updates;
}

}  // namespace tensorferry
