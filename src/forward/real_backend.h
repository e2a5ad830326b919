#pragma once

#include <map>

#include "forward/param_store.h"

namespace tensorferry {

using Tokens = std::vector<int64_t>;

// Float32 on the CPU, for one sequence.
class RealBackend : public Backend {
 public:
  // With `caches`, keys and values are kept, and each call of feed continues the sequence.
  RealBackend(ParamStore& store, bool caches) : store_(store), caches_(caches) {}
  void feed(Tokens tokens);

  // The parts of the architecture that this back end cannot compute.
  static Strings lacks(const Architecture& architecture);

  Value embed(const Param& table, double scale) override;
  Value rms_norm(const Value& x, const Param& scale, double epsilon, double offset) override;
  Value project(const Value& x, const Param& kernel, const std::optional<Param>& bias) override;
  Value rotate(const Value& x, const Rotary& rotary, bool pairs) override;
  Value attend(const Value& query, const Value& key, const Value& value,
               const Attention& how) override;
  Value gate(const Value& gate, const Value& up, const std::string& activation) override;
  Value add(const Value& a, const Value& b) override;
  Value scale_and_cap(const Value& x, double scale, double cap) override;

 private:
  struct Cache {
    std::vector<float> keys;
    std::vector<float> values;
  };

  // Calls `work` with ranges of tokens, on all threads.
  void over_tokens(const Value& x,
                   const std::function<void(int64_t first, int64_t end)>& work) const;

  ParamStore& store_;
  bool caches_;
  Tokens tokens_;
  int64_t position_ = 0;  // Of the first of the tokens.
  std::map<int64_t, Cache> cache_;
};

Value make_value(int64_t tokens, const Shape& features);

}  // namespace tensorferry
