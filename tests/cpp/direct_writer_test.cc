#include "storage/direct_writer.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "base/threads.h"
#include "temporary_folder.h"

namespace tensorferry {
namespace {

TEST(DirectWriter, RangesOfAnyLengthAndOrderLandInPlace) {
  const TemporaryFolder folder;
  std::mt19937 random(5);
  std::string content(40 * kMiB + 123, '\0');
  for (char& byte : content) byte = static_cast<char>(random());
  std::vector<std::string_view> ranges;
  for (size_t at = 0; at < content.size(); at += ranges.back().size()) {
    const std::array<size_t, 5> lengths = {1 + random() % 9000, 4096, 2 * kMiB, random() % kMiB,
                                           random() % (5 * kMiB)};
    ranges.push_back(std::string_view(content).substr(at, lengths[random() % lengths.size()]));
  }
  std::shuffle(ranges.begin(), ranges.end(), random);

  for (const bool is_allocated : {true, false}) {
    const Path path = folder.path() / (is_allocated ? "allocated" : "growing");
    const File file = File::create(path);
    if (is_allocated) file.allocate(std::ssize(content));
    DirectWriter writer(8 * kMiB);
    parallel_for(3, std::ssize(ranges), [&](int64_t i, int) {
      writer.write(file, ranges[i].data() - content.data(), ranges[i]);
    });
    writer.wait();
    file.flush();
    EXPECT_TRUE(read_file(path) == content) << path;
  }
}

TEST(DirectWriter, AFailedWriteIsReported) {
  const File full = File::update("/dev/full");
  DirectWriter writer(8 * kMiB);
  writer.write(full, 0, std::string(kMiB, 'x'));
  EXPECT_THROW(writer.wait(), EnvironmentError);
}

}  // namespace
}  // namespace tensorferry
