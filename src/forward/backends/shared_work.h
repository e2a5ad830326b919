#pragma once

#include <list>
#include <map>

#include "forward/backends/param_store.h"

namespace tensorferry {

// Rows [row_starts[i], row_starts[i + 1]) of `x`, each times `matrices[i]`.
struct Product {
  Value x;
  Shape row_starts;
  std::vector<Param> matrices;
};

// All that an attention without a cache depends on.
struct AttentionInputs {
  Value query;
  Value key;
  Value value;
  Attention how;
};

// The costly operations that one back end has done, for another that is handed the same bits.
// Only the operands decide, as each side's own conventions found them, and they are compared in
// full. Names, roles, digests and the results of other checks play no part, so what is taken is
// what the taker would have computed. No value may be changed once it is here.
class SharedWork {
 public:
  // It holds on to at most `room` bytes of activations. Both sides' weights are in `store`.
  SharedWork(ParamStore& store, int64_t room) : store_(store), room_(room) {}

  void offer(const Product& product, const Value& result);
  void offer(const AttentionInputs& inputs, const Value& result);
  std::optional<Value> take(const Product& product);
  std::optional<Value> take(const AttentionInputs& inputs);
  // Forgets the offers.
  void clear();

  // How many operations did not have to be done again.
  int64_t taken() const { return taken_; }

 private:
  // False if there is no room for them.
  bool hold(std::initializer_list<Value> values);
  bool are_same(const Product& a, const Product& b);
  bool are_same(const AttentionInputs& a, const AttentionInputs& b);

  ParamStore& store_;
  int64_t room_;
  std::map<const void*, int64_t> held_;  // The bytes at each address.
  std::list<std::pair<Product, Value>> products_;
  std::vector<std::pair<AttentionInputs, Value>> attentions_;
  int64_t taken_ = 0;
};

}  // namespace tensorferry
