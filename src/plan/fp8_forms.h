#pragma once

#include <tensorferry/quantization.h>

#include <set>

#include "model/weights.h"
#include "plan/quantized_outputs.h"

// Which weights are quantised, and how each framework stores them.
namespace tensorferry {

// The values of --quantize, in the order of their enumeration.
Strings fp8_scheme_names();
// From the texts of --quantize and --unquantized-modules.
Quantization parse_quantization(const std::optional<std::string>& scheme,
                                const std::optional<std::string>& patterns);

// The projections of the decoder's layers, but for those that the user leaves out. Embeddings, the
// head, norms, routers and other small gates are never quantised.
class QuantizedModules {
 public:
  // `name_of` gives the name that the patterns are meant for. Refuses one that matches nothing.
  QuantizedModules(const std::vector<Weight>& weights, const Strings& patterns,
                   const std::function<std::string(const Weight&)>& name_of, Notes& notes);

  bool has(const Weight& weight) const;
  // With those that are fused with it.
  void leave_out(const Weight& weight);

 private:
  std::set<std::pair<int64_t, Role::Kind>> left_out_;
};

// Quantised Hugging Face files have a matrix for each expert, where loaders take that.
void lay_out_for_fp8(Fp8Scheme scheme, Model& model);

// transformers passes over the scales of experts that are stacked in one tensor, so those stay
// unquantised in Hugging Face's files.
bool is_stacked_in_hf(const Weight& weight);
void warn_of_stacked_experts(const std::vector<Weight>& weights, Notes& notes);
void warn_of_partial_blocks(const std::vector<Weight>& weights, const QuantizedModules& modules,
                            Notes& notes);

// As transformers and vLLM have a matrix, or vLLM a stack of them. The inputs are axis 1.
Fp8Form hf_fp8_form(Fp8Scheme scheme, const TensorInfo& kernel);

// The settings under which MaxText has its kernels in that scheme. What `stated` says of the blocks
// and the modules stays.
Settings with_fp8(const Settings& stated, Fp8Scheme scheme, int64_t block_size);

// None if MaxText has the kernel unquantised under these settings.
std::optional<Fp8Form> maxtext_fp8_form(const Settings& settings, const Weight& weight,
                                        const TensorInfo& kernel);

}  // namespace tensorferry
