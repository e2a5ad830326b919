#include <gtest/gtest.h>

#include <map>

#include "base/error.h"
#include "formats/orbax/ocdbt_reader.h"
#include "formats/orbax/ocdbt_writer.h"
#include "formats/orbax/packed_index.h"
#include "temporary_folder.h"

namespace tensorferry {
namespace {

TEST(Ocdbt, ManyKeysGoUnderAnInteriorNode) {
  const TemporaryFolder folder;
  write_file(folder.path() / "d/values", "0123456789");
  OcdbtWriter writer(folder.path(), {"d/values"}, /*keys_per_leaf=*/3);
  for (int64_t i = 0; i < 10; ++i) {
    writer.add(fmt::format("key{}/chunk", i), {0, i, 1});
    writer.add_inline(fmt::format("key{}/text", i), std::string(i, 'x'));
  }
  writer.finish();

  const auto store = open_ocdbt_store(folder.path(), [](const std::string&) { return true; });
  for (int64_t i = 0; i < 10; ++i) {
    EXPECT_EQ(read_extent(store->find(fmt::format("key{}/chunk", i))), std::to_string(i));
    EXPECT_EQ(read_extent(store->find(fmt::format("key{}/text", i))), std::string(i, 'x'));
  }
  EXPECT_FALSE(store->find("key3"));
}

TEST(Ocdbt, PackedIndexFindsItsKeysAndNoOthers) {
  std::map<std::string, uint64_t> keys;
  for (uint64_t i = 0; i < 1000; ++i) keys[fmt::format("w{}/c/{}", i % 3, i)] = i;
  PackedIndex index;
  EXPECT_FALSE(index.find(""));
  for (const auto& [key, i] : keys) index.add(key, {i, i << 40, i + 1});
  for (const auto& [key, i] : keys) {
    const PackedIndex::Place place = index.find(key).value_or(PackedIndex::Place{});
    EXPECT_EQ(std::tuple(place.file, place.offset, place.length), std::tuple(i, i << 40, i + 1));
    for (const std::string& near : {key + "0", key.substr(0, key.size() - 1), "a" + key, key + "x"})
      EXPECT_EQ(index.find(near).has_value(), keys.contains(near)) << near;
  }
}

TEST(Ocdbt, DataFileOutsideTheFolderIsRefused) {
  const TemporaryFolder folder;
  OcdbtWriter writer(folder.path(), {"../elsewhere"});
  writer.add("key", {0, 0, 1});
  writer.finish();
  EXPECT_THROW(open_ocdbt_store(folder.path(), [](const std::string&) { return true; }),
               InputError);
}

}  // namespace
}  // namespace tensorferry
