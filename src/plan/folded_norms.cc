#include "plan/folded_norms.h"

#include "base/error.h"
#include "formats/read_box.h"
#include "kernels/cast.h"
#include "plan/feed.h"

namespace tensorferry {
namespace {

// The scale has all the kernel's axes but the last.
class ScaledStorage : public TensorStorage,
                      public Overlay,
                      public std::enable_shared_from_this<ScaledStorage> {
 public:
  ScaledStorage(Tensor kernel, Tensor scale)
      : kernel_(std::move(kernel)), scale_(std::move(scale)) {}

  void require_present(Notes& notes) const override {
    kernel_.storage->require_present(notes);
    scale_.storage->require_present(notes);
  }

  bool has_remote_index() const override { return kernel_.storage->has_remote_index(); }

  ChunkTable chunks() const override {
    ChunkTable table = kernel_.storage->chunks();
    table.overlay = shared_from_this();
    return table;
  }

  int64_t working_bytes(int64_t count) const override { return 3 * count * int64_t{sizeof(float)}; }

  View apply(const View& stored, Buffer& memory) const override {
    const Box& box = stored.box;
    const std::vector<float> factors = read_factors(
        {{box.start.begin(), box.start.end() - 1}, {box.size.begin(), box.size.end() - 1}});
    std::vector<float> values(box.count());
    auto* floats = reinterpret_cast<std::byte*>(values.data());
    cast_into(stored, kernel_.dtype, floats, DType::kFloat32);
    for (int64_t i = 0; i < box.count(); ++i) values[i] *= factors[i / box.size.back()];
    std::byte* result = memory.reserve(box.count() * size_of(kernel_.dtype));
    cast(floats, DType::kFloat32, result, kernel_.dtype, box.count());
    return View::packed(result, box);
  }

 private:
  std::vector<float> read_factors(const Box& box) const {
    std::vector<std::byte> stored(box.count() * size_of(scale_.dtype));
    Notes unheard;
    read_box(scale_, box, stored.data(), 1, unheard);
    std::vector<float> factors(box.count());
    widen(stored.data(), scale_.dtype, factors.data(), box.count());
    return factors;
  }

  Tensor kernel_;
  Tensor scale_;
};

}  // namespace

std::map<std::string, Tensor> kernels_with_folded_norms(const WeightTree& tree,
                                                        const std::vector<Weight>& weights) {
  std::map<std::string, Tensor> kernels;
  if (tree.side == Side::kHf) return kernels;
  std::string norm;
  for (const Weight& weight : weights) {
    if (weight.is_folded_norm) norm = weight.maxtext.name;
    const Tensor* kernel = weight.takes_folded_norm ? tree.find(weight.maxtext.name) : nullptr;
    if (kernel == nullptr || kernel->shape != weight.maxtext.shape ||
        !is_plain_float(kernel->dtype))
      continue;
    const Tensor* scale = tree.find(norm);
    if (scale == nullptr || !is_plain_float(scale->dtype) ||
        scale->shape != Shape(kernel->shape.begin(), kernel->shape.end() - 1)) {
      fail(
          "{} takes the scale {}, which is missing or does not fit it. Use a checkpoint that has "
          "both.",
          kernel->name, tree.stored_name(norm));
    }
    kernels.try_emplace(weight.maxtext.name,
                        Tensor{*kernel, std::make_shared<ScaledStorage>(*kernel, *scale)});
  }
  return kernels;
}

Tensor tensor_of_ones(const TensorInfo& info) {
  constexpr int64_t kMaxHiddenSize = int64_t{1} << 24;
  require_at_most(element_count(info.shape), kMaxHiddenSize, "elements in a norm", "the model");
  const std::vector<float> ones(element_count(info.shape), 1);
  std::string bytes(info.bytes(), 0);
  cast(reinterpret_cast<const std::byte*>(ones.data()), DType::kFloat32,
       reinterpret_cast<std::byte*>(bytes.data()), info.dtype, std::ssize(ones));
  return plain_tensor(info, Extent::in_memory(info.name, std::move(bytes)));
}

}  // namespace tensorferry
