#pragma once

// This folder serves the grouped GEMMs of mixture-of-experts layers. It checks group sizes by
// TransformerEngine's rules, which this header declares, and it quantizes, dequantizes and swizzles
// MXFP8 on the CPU.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace tensorferry::moe {

// kMxfp8 is V1 or V2, as the static shape decides. The other two name the kernel outright.
enum class Recipe : uint8_t { kBf16, kFp8, kMxfp8, kMxfp8V1, kMxfp8V2 };

Recipe parse_recipe(std::string_view name);

// Activations [m, k], cut by rows into groups, times one [k, n] matrix for each group.
struct GemmShape {
  int64_t m = 0;
  int64_t k = 0;
  int64_t n = 0;
};

// What K and N must be multiples of.
int64_t dimension_multiple(Recipe recipe);

// The alignment to pad groups to. Padding changes M, which can turn V1 into V2, so this is the
// alignment that holds whatever M becomes.
int64_t padding_alignment(Recipe recipe, int64_t k, int64_t n);

struct GroupRule {
  int64_t alignment = 1;
  std::optional<int64_t> rows;
  bool exact_sum = false;  // Otherwise the sizes may leave the last rows out.
  std::string reason;      // Why the alignment applies.
};

// A recipe needs a shape. `alignment` and `exact_sum` replace what the recipe says.
struct RuleRequest {
  std::optional<Recipe> recipe;
  std::optional<GemmShape> shape;
  std::optional<int64_t> alignment;
  std::optional<bool> exact_sum;
};

// Throws InputError if the request is incomplete, or the recipe cannot take the shape.
GroupRule make_rule(const RuleRequest& request);

// All that is wrong with `sizes`, and the remedy. Nothing if they obey the rule.
std::optional<std::string> find_violation(const GroupRule& rule, std::span<const int64_t> sizes);

}  // namespace tensorferry::moe
