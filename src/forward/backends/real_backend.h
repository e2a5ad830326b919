#pragma once

#include <map>

#include "forward/backends/param_store.h"
#include "forward/backends/routing.h"
#include "model_files/tokens.h"

namespace tensorferry {

// Float32 on the CPU, for one sequence.
class RealBackend : public Backend {
 public:
  // With `caches`, keys and values are kept, and each call of feed continues the sequence.
  RealBackend(ParamStore& store, bool caches) : store_(store), caches_(caches) {}
  void feed(Tokens tokens);

  // The parts of the architecture that this back end cannot compute.
  static Strings lacks(const Architecture& architecture);

  Value embed(const Param& table, double scale) override;
  Value rms_norm(const Value& x, const std::optional<Param>& scale, double epsilon,
                 double offset) override;
  Value project(const Value& x, const Param& kernel, const std::optional<Param>& bias) override;
  Value rotate(const Value& x, const Rope& rope, bool pairs, int64_t width) override;
  Value attend(const Value& query, const Value& key, const Value& value,
               const Attention& how) override;
  Value gate(const Value& gate, const Value& up, const std::string& activation) override;
  Value add(const Value& a, const Value& b) override;
  Value multiply(const Value& x, const Param& factors) override;
  Value scale_and_cap(const Value& x, double scale, double cap) override;
  Value scale_by_sigmoid(const Value& x, const Value& gate) override;
  Value slice(const Value& x, int64_t first, int64_t count) override;
  Value join(const Value& a, const Value& b) override;
  Value convolve(const Value& x, const Param& taps) override;
  Value delta_rule(const DeltaInputs& inputs) override;
  Value run_experts(const Value& x, const Value& router_input,
                    const RoutedExperts& experts) override;

  // What the last layer of experts chose.
  const Choices& choices() const { return choices_; }
  // Until called again, a router takes the other's choice wherever its own is within `slack`, in
  // units of its logits' size. Rounding alone then sends no token to another expert.
  void follow(const RealBackend* other, double slack);
  // For each layer of experts that has run, whether a token has reached each of them.
  const std::map<int64_t, std::vector<bool>>& exercised() const { return exercised_; }

 private:
  struct Cache {
    std::vector<float> keys;
    std::vector<float> values;
    std::vector<float> recent;  // A convolution's last inputs.
    std::vector<float> state;   // The delta rule's.
  };

  // Rows of `x`, sorted by expert, each times its own expert's matrix.
  Value grouped_product(const Value& x, const Shape& row_starts, const Param& kernel);
  void add_biases(const Value& x, const Shape& row_starts, const std::optional<Param>& bias);
  Value activate(const Value& gate, const Value& up, const RoutedExperts& experts);

  // Calls `work` with ranges of tokens, on all threads.
  void over_tokens(const Value& x,
                   const std::function<void(int64_t first, int64_t end)>& work) const;

  ParamStore& store_;
  bool caches_;
  Tokens tokens_;
  int64_t position_ = 0;  // Of the first of the tokens.
  std::map<int64_t, Cache> cache_;
  Choices choices_;
  const RealBackend* leader_ = nullptr;
  double slack_ = 0;
  std::map<int64_t, std::vector<bool>> exercised_;
};

Value make_value(int64_t tokens, const Shape& features);

}  // namespace tensorferry
