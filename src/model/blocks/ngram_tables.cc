#include "model/blocks/ngram_tables.h"

#include <numeric>
#include <set>

#include "base/error.h"

namespace tensorferry {
namespace {

constexpr int64_t kMostNgramTables = 4096;

bool is_prime(int64_t number) {
  for (int64_t divisor = 2; divisor * divisor <= number; ++divisor) {
    if (number % divisor == 0) return false;
  }
  return number > 1;
}

void require_few_tables(double tables) {
  if (tables >= 1 && tables <= kMostNgramTables) return;
  fail(
      "the settings ask for {} tables of n-grams, and 1 to {} can be described. Correct the size "
      "of "
      "the n-grams or the number of their heads.",
      tables, kMostNgramTables);
}

}  // namespace

Shape ngram_table_sizes(const Shape& bases, int64_t heads, int64_t earlier_layers) {
  require_few_tables(static_cast<double>(std::ssize(bases) * heads) *
                     static_cast<double>(earlier_layers + 1));
  std::set<int64_t> taken;
  Shape sizes;
  for (int64_t layer = 0; layer <= earlier_layers; ++layer) {
    sizes.clear();
    for (int64_t size : bases) {
      for (int64_t head = 0; head < heads; ++head) {
        while (taken.contains(size) || !is_prime(size)) ++size;
        taken.insert(size);
        sizes.push_back(size);
      }
    }
  }
  return sizes;
}

int64_t ngram_table_rows(const Shape& bases, int64_t heads, int64_t earlier_layers) {
  const Shape sizes = ngram_table_sizes(bases, heads, earlier_layers);
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{0});
}

Shape same_ngram_bases(int64_t base, int64_t longest) {
  require_few_tables(static_cast<double>(longest - 1));
  Shape bases(longest - 1, base);
  return bases;
}

}  // namespace tensorferry
