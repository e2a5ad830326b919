#include "storage/local/direct_writer.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <random>

#include "base/threads.h"
#include "temporary_folder.h"

namespace tensorferry {
namespace {

int64_t cached_bytes(const Path& path, size_t size) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const int descriptor = open(path.c_str(), O_RDONLY);
  void* mapped = mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor, 0);
  std::vector<unsigned char> is_cached(size / page + 1);
  EXPECT_EQ(mincore(mapped, size, is_cached.data()), 0);
  munmap(mapped, size);
  close(descriptor);
  return std::count(is_cached.begin(), is_cached.end(), 1) * static_cast<int64_t>(page);
}

// Some mounts of a suitable file system take direct writes, and cache them all the same.
bool can_pass_the_cache(const Path& folder) {
  Buffer zeros;
  File::create(folder / "probe").write_direct(0, zeros.reserve(kMiB), kMiB);
  return DirectWriter::suits(folder) && cached_bytes(folder / "probe", kMiB) == 0;
}

TEST(DirectWriter, RangesOfAnyLengthAndOrderLandInPlace) {
  const TemporaryFolder folder;
  const bool passes_the_cache = can_pass_the_cache(folder.path());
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
    if (passes_the_cache) {
      EXPECT_LT(cached_bytes(path, content.size()), 8 * kMiB);
    }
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
