#pragma once

#include <set>

#include "forward/backends/backend.h"
#include "mesh/mesh.h"

namespace tensorferry {

// Follows shapes alone: counts the work and the memory of each device, and throws a ShapeError
// where the mesh does not divide a dimension. It must outlive its values.
class HollowBackend : public Backend {
 public:
  struct Run {
    int64_t batch = 1;
    int64_t length = 1;
    int64_t weight_size = 4;
    int64_t activation_size = 2;
    bool stores_scores = false;  // Dot-product attention does; the fused kernels do not.
  };
  struct Totals {
    double flops = 0;  // Of the matrix products, for the whole batch.
    int64_t operations = 0;
    int64_t parameter_bytes = 0;
    double peak_activation_bytes = 0;
  };

  HollowBackend(const Mesh& mesh, const Run& run) : mesh_(mesh), run_(run) {}
  const Totals& totals() const { return totals_; }
  // Places a parameter on the mesh, once.
  void hold(const std::string& name, const Shape& shape, const Strings& logical);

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

 protected:
  // On one device.
  static double bytes_of(const Value& x) { return *static_cast<const double*>(x.memory.get()); }

 private:
  void hold(const Param& param) { hold(param.tensor->name, param.sharded_shape, param.logical); }
  // A new activation whose first feature axis has this logical name.
  Value make(const Shape& features, const std::string& logical, int64_t element_size = 0);
  Value make_like(const Value& x);
  // Like x, on the same devices, with a last axis of another size.
  Value resize(const Value& x, int64_t last);
  Value track(const Shape& features, double bytes);
  double tokens() const {
    return static_cast<double>(run_.batch) * static_cast<double>(run_.length);
  }

  const Mesh& mesh_;
  Run run_;
  Totals totals_;
  std::set<std::string> held_;
  double live_bytes_ = 0;
};

}  // namespace tensorferry
