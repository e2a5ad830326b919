#include "weight_tree/hash_tables.h"

#include <cmath>
#include <cstring>

#include "base/error.h"
#include "formats/read_box.h"
#include "kernels/cast.h"

namespace tensorferry {
namespace {

// Forty times the published tables. A larger one is left as it is, and then fits no model.
constexpr int64_t kMaxTableEntries = int64_t{1} << 25;
// Beyond this, float32 does not hold every whole number.
constexpr double kLargestExactEntry = 0x1p24;

template <typename Number>
std::vector<Number> read_entries(const Tensor& table, int64_t count) {
  std::vector<Number> entries(count);
  Notes unheard;
  read_box(table, Box::whole(table.shape), reinterpret_cast<std::byte*>(entries.data()), 1,
           unheard);
  return entries;
}

template <typename Number>
void replace_entries(Tensor& table, DType dtype, const std::vector<Number>& entries) {
  std::string bytes(reinterpret_cast<const char*>(entries.data()), entries.size() * sizeof(Number));
  table = plain_tensor({table.name, dtype, table.shape},
                       Extent::in_memory(table.name, std::move(bytes)));
}

template <typename Integer>
void make_floats(Tensor& table) {
  std::vector<float> floats;
  for (const Integer entry : read_entries<Integer>(table, element_count(table.shape))) {
    if (std::abs(static_cast<double>(entry)) > kLargestExactEntry)
      fail("{} has {}, which is no expert's number. Download the model again.", table.name, entry);
    floats.push_back(static_cast<float>(entry));
  }
  replace_entries(table, DType::kFloat32, floats);
}

bool is_small_hash_table(const std::string& name, const Tensor& tensor) {
  const int64_t count = is_hash_table(name) ? element_count(tensor.shape) : 0;
  return count > 0 && count <= kMaxTableEntries;
}

// They are read before anything shows that they belong to a model.
void require_few_entries(const WeightTree& tree) {
  int64_t entries = 0;
  for (const auto& [name, tensor] : tree.tensors)
    entries += is_small_hash_table(name, tensor) ? element_count(tensor.shape) : 0;
  require_at_most(entries, 2 * kMaxTableEntries, "entries in its tid2eid tables",
                  tree.checkpoint.path.native());
}

}  // namespace

bool is_hash_table(const std::string& name) { return name.ends_with(".tid2eid"); }

void read_hash_tables_as_floats(WeightTree& tree) {
  require_few_entries(tree);
  for (auto& [name, tensor] : tree.tensors) {
    if (!is_small_hash_table(name, tensor)) continue;
    if (tensor.dtype == DType::kInt64) make_floats<int64_t>(tensor);
    if (tensor.dtype == DType::kInt32) make_floats<int32_t>(tensor);
  }
}

void read_hash_tables_as_integers(WeightTree& tree, int64_t experts) {
  require_few_entries(tree);
  for (auto& [name, tensor] : tree.tensors) {
    if (!is_small_hash_table(name, tensor) || !is_plain_float(tensor.dtype)) continue;
    if (const auto last = static_cast<float>(experts - 1); rounded_to(tensor.dtype, last) != last) {
      fail(
          "{} is {}, which cannot hold the numbers of {} experts. Use a checkpoint that has it in "
          "float32.",
          tensor.name, name_of(tensor.dtype), experts);
    }
    std::vector<float> floats(element_count(tensor.shape));
    widen(read_entries<std::byte>(tensor, tensor.bytes()).data(), tensor.dtype, floats.data(),
          std::ssize(floats));
    std::vector<int64_t> integers;
    for (const float entry : floats) {
      if (!(entry >= 0 && entry < static_cast<float>(experts)) || entry != std::floor(entry)) {
        fail(
            "{} has {}, which is not the number of one of {} experts. Use an undamaged checkpoint.",
            tensor.name, entry, experts);
      }
      integers.push_back(static_cast<int64_t>(entry));
    }
    replace_entries(tensor, DType::kInt64, integers);
  }
}

}  // namespace tensorferry
