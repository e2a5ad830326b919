#include "formats/safetensors/header.h"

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

}  // namespace

SafetensorsHeader::SafetensorsHeader(const std::vector<const TensorInfo*>& tensors)
    : offsets_{0}, in_name_order_(tensors.size()) {
  Json header = {{"__metadata__",
                  {{"format", "pt"},
                   {kDigestsKey, std::string(kDigits * tensors.size(), '0')},
                   {kSealKey, hexadecimal(0)}}}};
  for (const TensorInfo* tensor : tensors) {
    const int64_t start = offsets_.back();
    offsets_.push_back(start + tensor->bytes());
    header[tensor->name] = {{"dtype", safetensors_name_of(tensor->dtype)},
                            {"shape", tensor->shape},
                            {"data_offsets", {start, offsets_.back()}}};
  }
  text_ = header.dump();
  text_.append(-text_.size() % 8, ' ');
  for (int64_t& offset : offsets_) offset += int64_t{sizeof(int64_t)} + std::ssize(text_);
  std::iota(in_name_order_.begin(), in_name_order_.end(), 0);
  std::sort(in_name_order_.begin(), in_name_order_.end(),
            [&](size_t a, size_t b) { return tensors[a]->name < tensors[b]->name; });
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

std::vector<uint32_t> read_digests(std::string text, const Json& header) {
  const Json& listed = member(member(header, "__metadata__"), kDigestsKey);
  const size_t at = listed.is_string() ? value_position(text, kSealKey) : std::string::npos;
  if (at == std::string::npos) return {};
  const std::string seal = text.substr(at, kDigits);
  text.replace(at, kDigits, hexadecimal(0));
  const auto& all = listed.get_ref<const std::string&>();
  std::vector<uint32_t> digests(header.size() - 1);
  if (seal != seal_of(text) || all.size() != kDigits * digests.size()) return {};
  for (size_t i = 0; i < digests.size(); ++i)
    std::from_chars(all.data() + i * kDigits, all.data() + (i + 1) * kDigits, digests[i], 16);
  return digests;
}

}  // namespace tensorferry
