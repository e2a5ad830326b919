#include "formats/safetensors/header.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <numeric>

#include "base/json.h"
#include "kernels/crc32c.h"

namespace tensorferry {
namespace {

constexpr const char* kDigestsKey = "tensorferry_crc32c";
// Of the header's text, with zeros for this value.
constexpr const char* kSealKey = "tensorferry_header_crc32c";
constexpr size_t kDigits = 8;

size_t value_position(const std::string& text, std::string_view key) {
  const std::string start = fmt::format(R"("{}":")", key);
  const size_t at = text.find(start);
  return at == std::string::npos ? at : at + start.size();
}

std::string hexadecimal(uint32_t crc) { return fmt::format("{:08x}", crc); }

std::string seal_of(const std::string& text) {
  return hexadecimal(crc32c(text.data(), std::ssize(text)));
}

std::string metadata_member(size_t tensors) {
  return fmt::format(R"("{}":{{"format":"pt","{}":"{}","{}":"{}"}})", kSafetensorsMetadata,
                     kDigestsKey, std::string(kDigits * tensors, '0'), kSealKey, hexadecimal(0));
}

void add_tensor_member(const TensorInfo& tensor, int64_t start, std::string& text) {
  text += Json(tensor.name).dump();
  text += fmt::format(R"(:{{"data_offsets":[{},{}],"dtype":"{}","shape":[{}]}})", start,
                      start + tensor.bytes(), safetensors_name_of(tensor.dtype),
                      fmt::join(tensor.shape, ","));
}

}  // namespace

// The members are in the order of their names. A tree of them would cost more than the whole plan.
SafetensorsHeader::SafetensorsHeader(const std::vector<const TensorInfo*>& tensors)
    : text_("{"), offsets_{0}, in_name_order_(tensors.size()) {
  for (const TensorInfo* tensor : tensors) {
    if (tensor->name == kSafetensorsMetadata)
      fail("safetensors cannot hold a tensor named {}. Rename it.", tensor->name);
    offsets_.push_back(offsets_.back() + tensor->bytes());
  }
  std::iota(in_name_order_.begin(), in_name_order_.end(), 0);
  std::sort(in_name_order_.begin(), in_name_order_.end(),
            [&](size_t a, size_t b) { return tensors[a]->name < tensors[b]->name; });
  auto next = in_name_order_.begin();
  for (; next != in_name_order_.end() && tensors[*next]->name < kSafetensorsMetadata; ++next) {
    add_tensor_member(*tensors[*next], offsets_[*next], text_);
    text_ += ',';
  }
  text_ += metadata_member(tensors.size());
  for (; next != in_name_order_.end(); ++next) {
    text_ += ',';
    add_tensor_member(*tensors[*next], offsets_[*next], text_);
  }
  text_ += '}';
  text_.append(-text_.size() % 8, ' ');
  text_.shrink_to_fit();
  for (int64_t& offset : offsets_) offset += int64_t{sizeof(int64_t)} + std::ssize(text_);
}

std::string SafetensorsHeader::format(const std::vector<uint32_t>& digests) const {
  std::string all;
  for (const size_t tensor : in_name_order_) all += hexadecimal(digests[tensor]);
  std::string text = text_;
  text.replace(value_position(text, kDigestsKey), all.size(), all);
  text.replace(value_position(text, kSealKey), kDigits, seal_of(text));
  const int64_t length = std::ssize(text);
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + text;
}

std::vector<uint32_t> read_digests(std::string text, const Json& metadata, size_t tensors) {
  const Json& listed = member(metadata, kDigestsKey);
  const size_t at = listed.is_string() ? value_position(text, kSealKey) : std::string::npos;
  if (at == std::string::npos) return {};
  const std::string seal = text.substr(at, kDigits);
  text.replace(at, kDigits, hexadecimal(0));
  const auto& all = listed.get_ref<const std::string&>();
  std::vector<uint32_t> digests(tensors);
  if (seal != seal_of(text) || all.size() != kDigits * digests.size()) return {};
  for (size_t i = 0; i < digests.size(); ++i)
    std::from_chars(all.data() + i * kDigits, all.data() + (i + 1) * kDigits, digests[i], 16);
  return digests;
}

}  // namespace tensorferry
