#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// The plain values that the rest of the interface is written in: dtypes, shapes, tokens and sizes.
namespace tensorferry {

using Strings = std::vector<std::string>;

enum class DType : uint8_t {
  kBool,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
  kFloat8E4M3,
  kFloat8E5M2,
  kFloat8E4M3Fnuz,
  kFloat8E5M2Fnuz,
  kFloat8E8M0,
  kComplex64,
  kComplex128,
};

int64_t size_of(DType dtype);
bool is_float(DType dtype);
// A float of 16 bits or more. Narrower ones are quantised, and mean little without their scales.
bool is_plain_float(DType dtype);
// NumPy's spelling, which zarr3 and config.json share.
std::string_view name_of(DType dtype);
std::optional<DType> dtype_from_name(std::string_view name);
// A type that weights can be cast to, as a user spells it. `setting` names the option in errors.
DType parse_weight_dtype(std::string_view text, std::string_view setting);

using Shape = std::vector<int64_t>;

int64_t element_count(const Shape& shape);
std::string format_shape(const Shape& shape);

// A rectangular part of a tensor.
struct Box {
  Shape start;
  Shape size;

  static Box whole(const Shape& shape) { return {Shape(shape.size(), 0), shape}; }
  size_t rank() const { return size.size(); }
  int64_t end(size_t axis) const { return start[axis] + size[axis]; }
  int64_t count() const { return element_count(size); }
  Box shifted(const Shape& by) const;
  bool operator==(const Box&) const = default;
};

// A shape cut into equal cells, numbered in C order. Cells at the edge are clipped.
class Grid {
 public:
  Grid() = default;
  Grid(Shape shape, Shape cell);

  const Shape& shape() const { return shape_; }
  const Shape& cell() const { return cell_; }
  const Shape& counts() const { return counts_; }
  int64_t size() const { return element_count(counts_); }
  Shape position(int64_t number) const;
  int64_t number(const Shape& position) const;
  Box box(int64_t number) const;
  // In rising order.
  std::vector<int64_t> cells_touching(const Box& box) const;

 private:
  Shape shape_, cell_, counts_;
};

using Tokens = std::vector<int64_t>;

// "1,2,3". `setting` names the option in errors.
Tokens parse_tokens(const std::string& text, const std::string& setting);
std::string format_tokens(const Tokens& tokens);

constexpr int64_t kKiB = 1024;
constexpr int64_t kMiB = kKiB * kKiB;
constexpr int64_t kGiB = kMiB * kKiB;

// "5GB" is decimal; "512MiB" and "2g" are binary. `setting` names the option in errors.
int64_t parse_bytes(std::string_view text, std::string_view setting);

std::string format_bytes(int64_t bytes);

}  // namespace tensorferry
