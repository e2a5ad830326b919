#include "plan/schedule.h"

#include <gtest/gtest.h>

#include "plan/plan.h"

namespace tensorferry {
namespace {

// Adds a compressed tensor that is asked for in the tiles of an export.
void add_stack(Workload& workload, const Shape& shape, const Shape& chunk, const Shape& tile) {
  ChunkTable table{"wi_0", 2, {}, Grid(shape, chunk)};
  for (size_t axis = 0; axis < shape.size(); ++axis) table.order.push_back(axis);
  table.encoding.compression = Compression::kZstd;
  table.chunks.resize(table.grid.size());
  workload.demands.push_back({table, {}});
  const Grid tiles(shape, tile);
  for (int64_t number = 0; number < tiles.size(); ++number) {
    workload.tasks.push_back({{}, 2 * tiles.box(number).count()});
    workload.add_read(workload.demands.size() - 1, tiles.box(number));
  }
}

// Llama 70B's MLP, saved from 256 devices.
Workload dense_stacks() {
  Workload workload;
  add_stack(workload, {8192, 80, 28672}, {32, 80, 28672}, {8192, 1, 512});
  add_stack(workload, {8192, 80, 28672}, {32, 80, 28672}, {8192, 1, 512});
  add_stack(workload, {28672, 80, 8192}, {28672, 80, 32}, {28672, 1, 128});
  return workload;
}

// A quarter of the layers of DeepSeek-V3's wi_0.
Workload expert_stack(const Shape& chunk) {
  Workload workload;
  add_stack(workload, {256, 15, 7168, 2048}, chunk, {1, 1, 7168, 512});
  return workload;
}

const Latitude kLargeDisk{.scratch_room = INT64_MAX};

TEST(Schedule, ExpertsNeedNoScratch) {
  for (const Shape& chunk : {Shape{1, 15, 7168, 2048}, {16, 15, 448, 2048}, {256, 15, 28, 2048}}) {
    const Workload workload = expert_stack(chunk);
    for (const int threads : {1, 96}) {
      const Schedule schedule = make_schedule(workload, {kGiB, threads, {}}, kLargeDisk);
      EXPECT_LE(schedule.peak_memory(), kGiB);
      EXPECT_EQ(schedule.peak_scratch(), 0);
      EXPECT_EQ(schedule.redecoded_bytes, 0);
    }
  }
}

TEST(Schedule, EachOfManyDecodersGetsALongStep) {
  Workload workload;
  add_stack(workload, {128, 9, 2048, 768}, {128, 9, 8, 768}, {1, 1, 2048, 768});
  const Schedule schedule = make_schedule(workload, {4 * kGiB, 2, {}}, kLargeDisk);
  ASSERT_EQ(schedule.routes[0], Route::kWindow);
  const Job& job = schedule.jobs[0];
  EXPECT_GE(job.decoded_bytes / std::ssize(job.windows) / job.open_files, 128 * kKiB);
}

TEST(Schedule, ExpertsWhoseDecodersDoNotFitTakeATwentiethOfTheModel) {
  const Workload workload = expert_stack({256, 15, 28, 2048});
  const Schedule schedule = make_schedule(workload, {128 * kMiB, 96, {}}, kLargeDisk);
  EXPECT_EQ(schedule.routes[0], Route::kScratch);
  EXPECT_LE(schedule.peak_memory(), 128 * kMiB);
  EXPECT_LE(schedule.peak_scratch(), workload.task_bytes() / 20);
}

TEST(Schedule, ScratchIsOneStackAtAnyThreadCount) {
  const Workload workload = dense_stacks();
  for (const int64_t budget : {64 * kMiB, 128 * kMiB, kGiB, 16 * kGiB}) {
    for (const int threads : {1, 2, 96}) {
      const Schedule schedule = make_schedule(workload, {budget, threads, {}}, kLargeDisk);
      EXPECT_LE(schedule.peak_memory(), budget);
      EXPECT_EQ(schedule.peak_scratch(), workload.demands[0].decoded_bytes());
      EXPECT_EQ(schedule.redecoded_bytes, 0);
    }
  }
}

TEST(Schedule, NeedsNoScratchWhereTheOutputServes) {
  const Schedule schedule =
      make_schedule(dense_stacks(), {kGiB, 96, {}}, {.borrows_output = true, .scratch_room = 0});
  EXPECT_EQ(schedule.peak_scratch(), 0);
  EXPECT_EQ(schedule.redecoded_bytes, 0);
}

TEST(Schedule, FitsTheDiskThatIsFreeByDecodingAgain) {
  const Workload workload = dense_stacks();
  int64_t redecoded = 0;
  for (const int64_t room : {20 * kGiB, 2 * kGiB, int64_t{0}}) {
    const Schedule schedule = make_schedule(workload, {kGiB, 96, {}}, {.scratch_room = room});
    EXPECT_LE(schedule.peak_scratch(), room);
    EXPECT_LE(schedule.peak_memory(), kGiB);
    EXPECT_GT(schedule.redecoded_bytes, redecoded);
    redecoded = schedule.redecoded_bytes;
  }
}

TEST(Schedule, EachChunkHasAStreamWhereverTilesBegin) {
  Workload workload;
  add_stack(workload, {201088, 2880}, {25136, 2880}, {1456, 2880});
  const Schedule schedule = make_schedule(workload, {kGiB, 96, {}}, kLargeDisk);
  EXPECT_EQ(schedule.routes[0], Route::kStream);
  EXPECT_EQ(schedule.jobs.at(0).runs.size(), 8);
}

}  // namespace
}  // namespace tensorferry
