#include "plan/quantized_outputs.h"

#include "base/error.h"
#include "formats/quantized/block_scales.h"
#include "kernels/quantize.h"
#include "plan/computation.h"
#include "plan/kept_scales.h"
#include "plan/model_plan.h"

namespace tensorferry {
namespace {

class Fp8Quantizer : public Computation {
 public:
  explicit Fp8Quantizer(Shape block) : block_(std::move(block)) {}

  std::vector<Shape> cells() const override { return {Shape(block_.size(), 1), block_}; }

  bool run(const std::byte* input, DType dtype, const Shape& size,
           std::span<const Result> results) const override {
    return quantize_fp8(input, dtype, size, block_, results[0].data, results[1].data,
                        results[1].dtype);
  }

 private:
  Shape block_;
};

// Rebuilds a plan output by output. Its sources keep their numbers, and codes are added to them.
class Fp8Plan {
 public:
  explicit Fp8Plan(Plan& old) : old_(old), plan_{old.sources} {}

  Plan take() { return std::move(plan_); }

  void add_plain(size_t output) {
    add(output, false).must_be_finite = is_float(old_.outputs[output].dtype);
  }

  void add_made(size_t output, const Fp8Form& form) {
    std::shared_ptr<const Computation>& quantizer = quantizers_[form.block];
    if (!quantizer) quantizer = std::make_shared<Fp8Quantizer>(form.block);
    OutputTensor& codes = add(output, false);
    codes.dtype = DType::kFloat8E4M3;
    codes.computation = quantizer;
    const Shape blocks = blocks_of(Box::whole(codes.shape), form.block).size;
    plan_.outputs.push_back({{form.scales_name, form.scales_dtype, blocks}, {}});
    plan_.moves.emplace_back();
  }

  void add_kept(size_t output, const Fp8Form& form, Tensor scales) {
    DType dtype = form.scales_dtype;
    for (const Move& move : old_.moves[output]) {
      const DType stored = as_quantized(old_.sources[move.source])->scales().tensor.dtype;
      if (is_plain_float(stored)) dtype = common_type(dtype, stored);
    }
    OutputTensor& codes = add(output, true);
    codes.dtype = DType::kFloat8E4M3;
    codes.must_be_finite = true;
    add_copies({std::move(scales)}, dtype, plan_);
    OutputTensor& added = plan_.outputs.back();
    added.name = form.scales_name;
    added.must_be_finite = true;
  }

 private:
  OutputTensor& add(size_t output, bool takes_codes) {
    for (Move& move : plan_.moves.emplace_back(std::move(old_.moves[output]))) {
      if (!takes_codes) continue;
      const auto [entry, is_new] = numbers_of_codes_.try_emplace(move.source, plan_.sources.size());
      if (is_new) plan_.sources.push_back(as_quantized(old_.sources[move.source])->codes());
      move.source = entry->second;
    }
    return plan_.outputs.emplace_back(old_.outputs[output]);
  }

  Plan& old_;
  Plan plan_;
  std::map<size_t, size_t> numbers_of_codes_;
  std::map<Shape, std::shared_ptr<const Computation>> quantizers_;
};

[[noreturn]] void refuse_new_codes(const Plan& plan, size_t output, const Fp8Form& form) {
  const Tensor* source = &plan.sources[plan.moves[output][0].source];
  const auto is_fp8 = [](const Tensor& tensor) {
    return as_quantized(tensor) != nullptr && as_quantized(tensor)->scales().coding == Coding::kFp8;
  };
  for (const Move& move : plan.moves[output]) {
    if (!is_fp8(plan.sources[move.source])) source = &plan.sources[move.source];
  }
  const std::string cause =
      is_fp8(*source)
          ? fmt::format("the scales of {}, for blocks of {}, cannot serve that", source->name,
                        format_shape(as_quantized(*source)->scales().block))
          : source->name + " is not FP8";
  fail(
      "{} is to be FP8 in blocks of {}, but {}. To quantise it, which changes its values, pass "
      "--quantize fp8, or fp8-channel for a scale for each channel, and name the output's format "
      "with --to. To leave it unquantised in MaxText, add it to unquantized_modules=[...].",
      plan.outputs[output].name, format_shape(form.block), cause);
}

}  // namespace

void store_as_fp8(Plan& plan, const std::function<std::optional<Fp8Form>(size_t output)>& form_of,
                  Fp8Codes codes, Notes& notes) {
  Fp8Plan rebuilt(plan);
  KeptScales kept_scales;
  int64_t kept = 0;
  int64_t made = 0;
  for (size_t output = 0; output < plan.outputs.size(); ++output) {
    const std::optional<Fp8Form> form = form_of(output);
    if (!form) {
      rebuilt.add_plain(output);
      continue;
    }
    std::optional<Tensor> scales;
    if (codes != Fp8Codes::kMadeOnly) scales = kept_scales.of(plan, output, form->block);
    if (!scales && codes == Fp8Codes::kKeptOnly) refuse_new_codes(plan, output, *form);
    ++(scales ? kept : made);
    scales ? rebuilt.add_kept(output, *form, std::move(*scales)) : rebuilt.add_made(output, *form);
  }
  if (kept + made == 0) fail("no kernel is left to store in FP8. Leave fewer modules out.");
  plan = rebuilt.take();
  if (kept > 0)
    notes.say(fmt::format("keeping the FP8 codes and scales of {}.", count_of(kept, "tensor")));
  if (made > 0) notes.say(fmt::format("quantising {} to FP8.", count_of(made, "tensor")));
}

void require_finite_dequantizing(Plan& plan) {
  for (size_t output = 0; output < plan.outputs.size(); ++output) {
    for (const Move& move : plan.moves[output])
      plan.outputs[output].must_be_finite |= as_quantized(plan.sources[move.source]) != nullptr;
  }
}

}  // namespace tensorferry
