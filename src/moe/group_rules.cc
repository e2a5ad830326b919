#include "moe/group_rules.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/error.h"
#include "base/shape.h"
#include "base/text.h"

namespace tensorferry::moe {
namespace {

constexpr int64_t kFp8Alignment = 16;
constexpr int64_t kV1Alignment = 32;
constexpr int64_t kV2Alignment = 128;
constexpr size_t kMaxListed = 16;
// Above any real size, and low enough that the arithmetic on sizes cannot overflow.
constexpr int64_t kLargest = int64_t{1} << 36;

// Wide enough for any int64 sizes, so that a sum cannot wrap round to a valid one.
using Sum = __int128;

// In the order of Recipe.
const Strings& recipe_names() {
  static const Strings names = {"bf16", "fp8", "mxfp8", "mxfp8_v1", "mxfp8_v2"};
  return names;
}

std::string shown(GemmShape shape) {
  return fmt::format("(M, K, N) = ({}, {}, {})", shape.m, shape.k, shape.n);
}

bool selects_v2(GemmShape shape) {
  return shape.m % kV2Alignment == 0 && shape.k % kV2Alignment == 0 && shape.n % kV2Alignment == 0;
}

void require_dimensions(Recipe recipe, GemmShape shape) {
  const int64_t multiple = dimension_multiple(recipe);
  const bool with_m = recipe == Recipe::kMxfp8V2;
  if (shape.k % multiple == 0 && shape.n % multiple == 0 && (!with_m || selects_v2(shape))) return;
  const auto up = [&](int64_t size) { return ceil_div(size, multiple) * multiple; };
  fail("recipe '{}' needs {}K and N to be multiples of {}, but {}. Pad to {}.",
       recipe_names()[static_cast<size_t>(recipe)], with_m ? "M, " : "", multiple, shown(shape),
       shown({with_m ? up(shape.m) : shape.m, up(shape.k), up(shape.n)}));
}

GroupRule recipe_rule(Recipe recipe, GemmShape shape) {
  require_dimensions(recipe, shape);
  if (recipe == Recipe::kBf16) return {1, shape.m, false, "bf16 takes groups of any size"};
  if (recipe == Recipe::kFp8) {
    return {kFp8Alignment, shape.m, false,
            "in fp8 a group's size is a leading dimension of the weight gradient's GEMM"};
  }
  const bool v2 = recipe == Recipe::kMxfp8 ? selects_v2(shape) : recipe == Recipe::kMxfp8V2;
  std::string reason = v2 ? "the MXFP8 V2 kernel works on whole tiles of rows"
                          : "the MXFP8 V1 kernel scales whole blocks of rows";
  if (recipe == Recipe::kMxfp8) {
    reason += fmt::format(", and recipe 'mxfp8' selects it because {} are {}all multiples of {}",
                          shown(shape), v2 ? "" : "not ", kV2Alignment);
  }
  return {v2 ? kV2Alignment : kV1Alignment, shape.m, !v2, reason};
}

bool offends(int64_t size, int64_t alignment) {
  const bool power_of_two = std::has_single_bit(static_cast<uint64_t>(alignment));
  return size < 0 || (power_of_two ? size & (alignment - 1) : size % alignment) != 0;
}

// The valid sizes that move the fewest rows, if any are valid.
std::optional<Shape> nearest_sizes(const GroupRule& rule, std::span<const int64_t> sizes) {
  const int64_t step = rule.alignment;
  if (rule.rows && rule.exact_sum && *rule.rows % step != 0) return std::nullopt;
  Shape nearest;
  Shape remainders;
  Sum rounded = 0;
  for (const int64_t given : sizes) {
    const int64_t size = std::clamp<int64_t>(given, 0, rule.rows.value_or(kLargest));
    remainders.push_back(size % step);
    nearest.push_back(size - size % step);
    rounded += (size + step / 2) / step * step;
  }
  Sum wanted = rounded;
  if (rule.rows && (rule.exact_sum || rounded > *rule.rows)) wanted = *rule.rows / step * step;
  Sum missing = wanted - std::accumulate(nearest.begin(), nearest.end(), Sum{0});

  // Rows go first to the groups that lost most by rounding down, and come from the largest.
  const Shape& priority = missing > 0 ? remainders : nearest;
  std::vector<size_t> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](size_t a, size_t b) { return priority[a] > priority[b]; });
  for (const size_t group : order) {
    const Sum change = std::clamp<Sum>(missing, -nearest[group], remainders[group] > 0 ? step : 0);
    nearest[group] += static_cast<int64_t>(change);
    missing -= change;
  }
  nearest.back() += static_cast<int64_t>(missing);
  return nearest;
}

std::string describe_offenders(const GroupRule& rule, std::span<const int64_t> sizes) {
  Strings offenders;
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (!offends(sizes[i], rule.alignment)) continue;
    const int64_t below = sizes[i] - sizes[i] % rule.alignment;
    offenders.push_back(sizes[i] < 0 ? fmt::format("sizes[{}] = {} (negative)", i, sizes[i])
                                     : fmt::format("sizes[{}] = {} (between {} and {})", i,
                                                   sizes[i], below, Sum{below} + rule.alignment));
  }
  if (offenders.empty()) return "";
  return fmt::format(" {} of {} {} invalid: {}.", offenders.size(), count_of(sizes.size(), "size"),
                     offenders.size() == 1 ? "is" : "are", list_some(offenders, kMaxListed));
}

std::string describe_remedy(const GroupRule& rule, std::span<const int64_t> sizes) {
  const std::optional<Shape> nearest = nearest_sizes(rule, sizes);
  if (!nearest) {
    return fmt::format(" No sizes would do, since the {} rows are not a multiple of {}.",
                       *rule.rows, rule.alignment);
  }
  if (sizes.size() <= kMaxListed) {
    return fmt::format(" The nearest sizes that would do are {}.", format_shape(*nearest));
  }
  Strings changes;
  for (size_t i = 0; i < sizes.size(); ++i) {
    if ((*nearest)[i] != sizes[i]) changes.push_back(fmt::format("[{}] to {}", i, (*nearest)[i]));
  }
  return fmt::format(" The nearest sizes that would do change {}.", list_some(changes, kMaxListed));
}

}  // namespace

Recipe parse_recipe(std::string_view name) {
  const Strings& names = recipe_names();
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) {
    fail("unknown recipe '{}': expected one of {}.{}", printable(name), join(names, ", "),
         suggestion(name, names));
  }
  return static_cast<Recipe>(found - names.begin());
}

int64_t dimension_multiple(Recipe recipe) {
  if (recipe == Recipe::kBf16) return 1;
  if (recipe == Recipe::kFp8) return kFp8Alignment;
  return recipe == Recipe::kMxfp8V2 ? kV2Alignment : kV1Alignment;
}

int64_t padding_alignment(Recipe recipe, int64_t k, int64_t n) {
  return make_rule({recipe, GemmShape{kV2Alignment, k, n}}).alignment;
}

GroupRule make_rule(const RuleRequest& request) {
  const auto& [recipe, shape, alignment, exact_sum] = request;
  if (!recipe && !alignment) {
    fail("expected a recipe ({}) or an alignment.", join(recipe_names(), ", "));
  }
  if (!shape && (recipe || exact_sum.value_or(false))) {
    fail("expected shape=(M, K, N), which {} depends on.", recipe ? "a recipe" : "exact_sum");
  }
  if (shape && (shape->m < 0 || std::min(shape->k, shape->n) < 1 ||
                std::max({shape->m, shape->k, shape->n}) > kLargest)) {
    fail("expected M from 0, and K and N from 1, up to {}, but {}.", kLargest, shown(*shape));
  }
  if (alignment && (*alignment < 1 || *alignment > kLargest)) {
    fail("expected an alignment from 1 to {}, not {}.", kLargest, *alignment);
  }

  GroupRule rule = recipe ? recipe_rule(*recipe, *shape) : GroupRule{};
  if (shape) rule.rows = shape->m;
  if (exact_sum) rule.exact_sum = *exact_sum;
  if (alignment) {
    rule.alignment = *alignment;
    rule.reason = "the caller gave it";
  }
  return rule;
}

std::optional<std::string> find_violation(const GroupRule& rule, std::span<const int64_t> sizes) {
  if (rule.alignment < 1) fail("expected a positive alignment, not {}.", rule.alignment);
  if (sizes.empty()) return "Invalid group sizes. Expected at least one group.";
  const Sum sum = std::accumulate(sizes.begin(), sizes.end(), Sum{0});
  const bool too_many = rule.rows && sum > *rule.rows;
  const bool too_few = rule.rows && rule.exact_sum && sum < *rule.rows;
  const auto offender = [&](int64_t size) { return offends(size, rule.alignment); };
  if (!too_many && !too_few && std::none_of(sizes.begin(), sizes.end(), offender)) {
    return std::nullopt;
  }

  std::string message = "Invalid group sizes." + describe_offenders(rule, sizes);
  if (too_many || too_few) {
    message += fmt::format(" Their sum is {}, and must be {} the {} rows.", sum,
                           rule.exact_sum ? "exactly" : "at most", *rule.rows);
  }
  message += fmt::format(" The alignment is {}: {}.", rule.alignment, rule.reason);
  message += describe_remedy(rule, sizes);
  const auto misaligned = [&](int64_t size) { return size > 0 && offender(size); };
  if (std::any_of(sizes.begin(), sizes.end(), misaligned)) {
    message += " To keep every row in its group, pad with tensorferry.jax.pad_groups.";
  }
  return message;
}

}  // namespace tensorferry::moe
