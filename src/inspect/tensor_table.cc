#include "inspect/tensor_table.h"

#include <map>
#include <set>

#include "base/error.h"
#include "base/units.h"

namespace tensorferry {
namespace {

struct Row {
  TensorInfo first;
  Strings fragments;  // The name's text around its numbers.
  std::vector<std::set<int64_t>> numbers;
  int64_t count = 0;
};

// Splits off the numbers that count layers, experts or list items. That of wi_0 is part of a name.
Strings split_numbers(const std::string& name, Shape& numbers) {
  Strings fragments(1);
  const Strings parts = split(name, '.');
  for (size_t i = 0; i < parts.size(); ++i) {
    const std::string& part = parts[i];
    const size_t start =
        contains(part, "layer") || contains(part, "block") ? part.rfind('_') + 1 : 0;
    const std::string digits = part.substr(start);
    if (i > 0) fragments.back() += '.';
    if (!is_digits(digits) || digits.size() > 9 || (digits[0] == '0' && digits.size() > 1)) {
      fragments.back() += part;
      continue;
    }
    fragments.back() += part.substr(0, start);
    fragments.emplace_back();
    numbers.push_back(std::stoll(digits));
  }
  return fragments;
}

std::string format_numbers(const std::set<int64_t>& numbers) {
  const Strings ranges = format_ranges(numbers, "..");
  return numbers.size() == 1 ? ranges[0] : "{" + join(ranges, ",") + "}";
}

}  // namespace

std::string format_tensor_table(const std::vector<TensorInfo>& tensors) {
  std::vector<Row> rows;
  std::map<std::tuple<Strings, DType, Shape>, size_t> row_of;
  for (const TensorInfo& tensor : tensors) {
    Shape numbers;
    const Strings fragments = split_numbers(tensor.name, numbers);
    const size_t index =
        row_of.try_emplace({fragments, tensor.dtype, tensor.shape}, rows.size()).first->second;
    if (index == rows.size())
      rows.push_back({tensor, fragments, std::vector<std::set<int64_t>>(numbers.size())});
    for (size_t i = 0; i < numbers.size(); ++i) rows[index].numbers[i].insert(numbers[i]);
    ++rows[index].count;
  }
  std::vector<Strings> table = {{"tensor", "count", "dtype", "shape", "size"}};
  for (const Row& row : rows) {
    std::string name = row.fragments[0];
    for (size_t i = 0; i < row.numbers.size(); ++i)
      name += format_numbers(row.numbers[i]) + row.fragments[i + 1];
    table.push_back({name, std::to_string(row.count), std::string(name_of(row.first.dtype)),
                     format_shape(row.first.shape), format_bytes(row.count * row.first.bytes())});
  }
  return format_table(table);
}

}  // namespace tensorferry
