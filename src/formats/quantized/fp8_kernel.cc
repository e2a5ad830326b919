#include "formats/quantized/fp8_kernel.h"

#include "formats/overlay.h"
#include "kernels/dequantize.h"
#include "kernels/quantize.h"

namespace tensorferry {
namespace {

class Fp8KernelStorage : public QuantizedStorage,
                         public Overlay,
                         public std::enable_shared_from_this<Fp8KernelStorage> {
 public:
  Fp8KernelStorage(Tensor codes, BlockScales scales, DType dtype)
      : codes_(std::move(codes)), scales_(std::move(scales)), dtype_(dtype) {}

  BlockScales scales() const override { return scales_; }
  Tensor codes() const override { return codes_; }

  void require_present(Notes& notes) const override {
    codes_.storage->require_present(notes);
    scales_.tensor.storage->require_present(notes);
  }

  bool has_remote_index() const override { return codes_.storage->has_remote_index(); }

  ChunkTable chunks() const override {
    ChunkTable table = codes_.storage->chunks();
    table.overlay = shared_from_this();
    return table;
  }

  std::shared_ptr<const TensorStorage> unrounded() const override {
    if (dtype_ == DType::kFloat32) return nullptr;
    return std::make_shared<Fp8KernelStorage>(codes_, scales_, DType::kFloat32);
  }

  int64_t working_bytes(int64_t count) const override {
    return count * (size_of(dtype_) + 1) + scales_.tensor.bytes();
  }

  View apply(const View& stored, Buffer& memory) const override {
    const Box& box = stored.box;
    const int64_t bytes = box.count() * size_of(dtype_);
    const bool has_whole_rows = stored.strides.back() == 1;
    std::byte* values = memory.reserve(bytes + (has_whole_rows ? 0 : box.count()));
    if (!has_whole_rows) copy_into(stored, values + bytes, box, 1);
    const View codes = has_whole_rows ? stored : View::packed(values + bytes, box);
    const ScaleValues scales = scales_.read(box);
    const int64_t block = scales_.block.back();
    std::byte* row = values;
    for_each_row(box, scales_.block, scales.blocks, [&](const Shape& start, int64_t scale) {
      dequantize_fp8(
          reinterpret_cast<const uint8_t*>(codes.data) + offset_in(box, codes.strides, start),
          box.size.back(), scales.values->data() + scale, block, start.back() % block, row, dtype_);
      row += box.size.back() * size_of(dtype_);
    });
    return View::packed(values, box);
  }

 private:
  Tensor codes_;
  BlockScales scales_;
  DType dtype_;
};

}  // namespace

Tensor dequantized_kernel(const Tensor& codes, const Tensor& scales,
                          std::shared_ptr<ScaleCache> cache) {
  BlockScales all{.block = codes.shape, .tensor = scales, .cache = std::move(cache)};
  for (size_t axis = 0; axis < all.block.size(); ++axis) all.block[axis] /= scales.shape[axis];
  return {{codes.name, DType::kBFloat16, codes.shape},
          std::make_shared<Fp8KernelStorage>(codes, std::move(all), DType::kBFloat16)};
}

}  // namespace tensorferry
