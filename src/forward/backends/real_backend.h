#pragma once

#include <map>

#include "forward/backends/param_store.h"
#include "forward/backends/routing.h"
#include "forward/backends/shared_work.h"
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
  Value layer_norm(const Value& x, const Param& scale, const Param& bias, double epsilon) override;
  Value rotate(const Value& x, const Rotation& how) override;
  Value tune_temperature(const Value& query, const TemperatureTuning& how) override;
  Value add_bias(const Value& x, const Param& bias) override;
  Value clamp(const Value& x, double low, double high) override;
  Value select_keys(const IndexerInputs& inputs) override;
  Value compress(const CompressorInputs& inputs) override;
  Value collapse_streams(const Value& streams, const Value& pre,
                         const HyperConnections& how) override;
  Value spread_over_streams(const Value& streams, const Value& x, const Value& post,
                            const Value& res, const HyperConnections& how) override;
  Value attend(const Value& query, const Value& key, const Value& value,
               const Attention& how) override;
  Value gate(const Value& gate, const Value& up, const std::string& activation) override;
  Value add(const Value& a, const Value& b) override;
  Value multiply(const Value& x, const Param& factors) override;
  Value scale_and_cap(const Value& x, double scale, double cap) override;
  Value scale_by_sigmoid(const Value& x, const Value& gate) override;
  Value slice(const Value& x, int64_t first, int64_t count) override;
  Value join(const Value& a, const Value& b) override;
  Value pool_blocks(const Value& x, int64_t layer, int64_t block_size) override;
  Value embed_ngrams(const std::vector<Param>& table, const Architecture& architecture) override;
  Value gate_by_agreement(const Value& key, const Value& query, const Value& value) override;
  Value weighted_mean(const std::vector<Value>& values, const std::vector<Value>& scores) override;
  Value convolve(const Value& x, const Param& taps, int64_t dilation) override;
  Value delta_rule(const DeltaInputs& inputs) override;
  Value run_experts(const Value& x, const Value& router_input,
                    const RoutedExperts& experts) override;

  // What the last layer of experts chose.
  const Choices& choices() const { return choices_; }
  // Until called again, a router or an indexer takes the other's choice wherever its own is within
  // `slack`, in units of its logits' size. Rounding alone then sends no token to another expert.
  void follow(const RealBackend* other, double slack);
  // From now on, it leaves its products and attentions in `work`, or takes those that it finds.
  void offer_to(SharedWork& work) { offers_ = &work; }
  void take_from(SharedWork& work) { takes_ = &work; }
  // For each layer of experts that has run, whether a token has reached each of them.
  const std::map<int64_t, std::vector<bool>>& exercised() const { return exercised_; }

 private:
  struct Cache {
    std::vector<float> keys;
    std::vector<float> values;
    std::vector<float> unpooled;
    std::vector<float> state;  // The delta rule's.
    std::vector<float> compressed;
    std::vector<float> indexer_keys;
  };

  // Computes the operation, unless the other side has. The result must not be changed.
  template <typename Operation>
  Value once(const Operation& operation) {
    if (const auto taken = takes_ != nullptr ? takes_->take(operation) : std::nullopt)
      return *taken;
    Value result = compute(operation);
    if (offers_ != nullptr) offers_->offer(operation, result);
    return result;
  }
  Value compute(const Product& product);
  Value compute(const AttentionInputs& inputs);

  // The rows of `x`, after the earlier ones if they are kept.
  const float* with_earlier(const Value& x, std::vector<float>& kept) const;
  // All the rows of a small table.
  std::vector<float> read_table(const Param& table);
  void choose_experts(const Value& logits, const RoutedExperts& experts);

  // Rows of `x`, sorted by expert, each times its own expert's matrix.
  Value grouped_product(const Value& x, const Shape& row_starts, const Param& kernel);
  Value add_biases(const Value& x, const Shape& row_starts, const std::optional<Param>& bias);
  Value activate(const Value& gate, const Value& up, const RoutedExperts& experts);

  // Calls `work` with ranges of tokens, on all threads.
  void over_tokens(const Value& x,
                   const std::function<void(int64_t first, int64_t end)>& work) const;

  ParamStore& store_;
  bool caches_;
  Tokens tokens_;
  Tokens earlier_tokens_;
  int64_t position_ = 0;  // Of the first of the tokens.
  std::map<int64_t, Cache> cache_;
  // The last inputs that a compressor or a convolution, known by its layer and weight, still needs.
  std::map<std::pair<int64_t, const Tensor*>, std::vector<float>> recent_;
  Choices choices_;
  Value selected_;  // By the last indexer.
  const RealBackend* leader_ = nullptr;
  double slack_ = 0;
  SharedWork* offers_ = nullptr;
  SharedWork* takes_ = nullptr;
  std::map<int64_t, std::vector<bool>> exercised_;
};

Value make_value(int64_t tokens, const Shape& features);

}  // namespace tensorferry
