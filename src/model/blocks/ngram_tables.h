#pragma once

#include "base/shape.h"

namespace tensorferry {

// The rows of an embedding of hashed n-grams. It has `heads` tables for each of `bases`, and their
// sizes are the primes from that base up that no other table has, those of earlier layers included.
int64_t ngram_table_rows(const Shape& bases, int64_t heads, int64_t earlier_layers = 0);
// The same, table by table.
Shape ngram_table_sizes(const Shape& bases, int64_t heads, int64_t earlier_layers = 0);

// One base for each length of n-gram, from two tokens to `longest`.
Shape same_ngram_bases(int64_t base, int64_t longest);

}  // namespace tensorferry
