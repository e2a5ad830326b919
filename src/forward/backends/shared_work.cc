#include "forward/backends/shared_work.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace tensorferry {
namespace {

int64_t bytes_of(const Value& value) {
  return value.memory ? element_count(value.shape) * int64_t{sizeof(float)} : 0;
}

bool have_same_bytes(const Value& a, const Value& b) {
  return bytes_of(a) == bytes_of(b) && (bytes_of(a) == 0 || a.memory == b.memory ||
                                        std::memcmp(a.data(), b.data(), bytes_of(a)) == 0);
}

bool are_identical(const Value& a, const Value& b) {
  return a.shape == b.shape && have_same_bytes(a, b);
}

// A new member of `Attention` does not compile here until it is named.
auto numbers_of(const Attention& how) {
  const auto& [layer, scale, window, cap, sinks, is_chunked, compressed, compress_ratio, selected,
               block_size] = how;
  // The back end rounds these two to float32.
  const auto bits = [](double value) { return std::bit_cast<uint32_t>(static_cast<float>(value)); };
  return std::tuple(layer, bits(scale), window, bits(cap), sinks.has_value(), is_chunked,
                    compress_ratio, block_size);
}

}  // namespace

bool SharedWork::hold(std::initializer_list<Value> values) {
  std::map<const void*, int64_t> held = held_;
  for (const Value& value : values) held.emplace(value.data(), bytes_of(value));
  int64_t total = 0;
  for (const auto& [address, bytes] : held) total += bytes;
  if (total > room_) return false;
  held_ = std::move(held);
  return true;
}

void SharedWork::offer(const Product& product, const Value& result) {
  if (hold({product.x, result})) products_.emplace_back(product, result);
}

void SharedWork::offer(const AttentionInputs& inputs, const Value& result) {
  if (hold({inputs.query, inputs.key, inputs.value, inputs.how.compressed, inputs.how.selected,
            result}))
    attentions_.emplace_back(inputs, result);
}

bool SharedWork::are_same(const Product& a, const Product& b) {
  // A product flattens its features, so they may be grouped in other ways.
  return a.row_starts == b.row_starts && have_same_bytes(a.x, b.x) &&
         store_.have_same_bits(a.matrices, b.matrices);
}

bool SharedWork::are_same(const AttentionInputs& a, const AttentionInputs& b) {
  const auto sinks_of = [&](const Attention& how) {
    return how.sinks ? store_.read_vector(*how.sinks) : std::vector<float>();
  };
  const auto bits = [](float value) { return std::bit_cast<uint32_t>(value); };
  return numbers_of(a.how) == numbers_of(b.how) && are_identical(a.query, b.query) &&
         are_identical(a.key, b.key) && are_identical(a.value, b.value) &&
         are_identical(a.how.compressed, b.how.compressed) &&
         are_identical(a.how.selected, b.how.selected) &&
         std::ranges::equal(sinks_of(a.how), sinks_of(b.how), {}, bits, bits);
}

std::optional<Value> SharedWork::take(const Product& product) {
  const auto found = std::ranges::find_if(
      products_, [&](const auto& offered) { return are_same(product, offered.first); });
  if (found == products_.end()) return std::nullopt;
  // The gate must not first be compared with the up projection, which has the same input.
  products_.splice(products_.end(), products_, found);
  ++taken_;
  return found->second.with_features(product.matrices[0].outputs);
}

std::optional<Value> SharedWork::take(const AttentionInputs& inputs) {
  const auto found = std::ranges::find_if(
      attentions_, [&](const auto& offered) { return are_same(inputs, offered.first); });
  if (found == attentions_.end()) return std::nullopt;
  ++taken_;
  return found->second;
}

void SharedWork::clear() {
  held_.clear();
  products_.clear();
  attentions_.clear();
}

}  // namespace tensorferry
