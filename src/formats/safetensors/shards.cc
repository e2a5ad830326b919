#include "formats/safetensors/shards.h"

#include <optional>

namespace tensorferry {
namespace {

struct ShardName {
  std::string stem;
  int64_t number = 0;
  int64_t count = 0;
};

std::optional<ShardName> parse_shard_name(const std::string& name) {
  constexpr std::string_view kExtension = ".safetensors";
  if (!name.ends_with(kExtension)) return std::nullopt;
  Strings parts = split(name.substr(0, name.size() - kExtension.size()), '-');
  const size_t size = parts.size();
  const auto is_number = [](const std::string& text) {
    return is_digits(text) && text.size() < 10;
  };
  if (size < 4 || parts[size - 2] != "of" || !is_number(parts[size - 3]) ||
      !is_number(parts.back()))
    return std::nullopt;
  ShardName shard{"", std::stoll(parts[size - 3]), std::stoll(parts.back())};
  parts.resize(size - 3);
  shard.stem = join(parts, "-");
  return shard;
}

}  // namespace

bool is_shard(const std::string& name) { return parse_shard_name(name).has_value(); }

Strings complete_shards(const Strings& names) {
  Strings shards;
  ShardName first;
  std::set<int64_t> numbers;
  for (const std::string& name : names) {
    const std::optional<ShardName> shard = parse_shard_name(name);
    if (!shard) continue;
    if (shards.empty()) first = *shard;
    if (shard->stem != first.stem || shard->count != first.count || shard->number > first.count)
      return {};
    shards.push_back(name);
    // GPT-OSS has a shard 0 as well.
    if (shard->number > 0) numbers.insert(shard->number);
  }
  return std::ssize(numbers) == first.count ? shards : Strings{};
}

}  // namespace tensorferry
