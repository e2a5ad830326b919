#include "plan/transfer.h"

#include <gtest/gtest.h>
#include <zstd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <random>
#include <set>

#include "temporary_folder.h"

namespace tensorferry {
namespace {

using Numbers = std::vector<int32_t>;

std::vector<size_t> shuffled(size_t count, std::mt19937& random) {
  std::vector<size_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  if (random() % 3 != 0) std::shuffle(order.begin(), order.end(), random);
  return order;
}

// A tensor whose elements are their own positions in C order, plus one.
class CountingStorage : public TensorStorage {
 public:
  CountingStorage(const Shape& shape, std::mt19937& random) {
    table_.element_size = sizeof(int32_t);
    table_.order = shuffled(shape.size(), random);
    Shape cell = table_.to_stored(shape);
    for (int64_t& extent : cell) {
      if (random() % 3 == 0) extent = ceil_div(extent, 2 + static_cast<int64_t>(random() % 3));
    }
    table_.grid = Grid(table_.to_stored(shape), cell);
    table_.encoding.compression = random() % 3 == 0 ? Compression::kNone : Compression::kZstd;
    const Shape strides = table_.to_stored(c_strides(shape));
    for (int64_t chunk = 0; chunk < table_.grid.size(); ++chunk) {
      const Box box = table_.full_cell(chunk);
      Numbers values;
      Shape index = box.start;
      do {
        values.push_back(static_cast<int32_t>(1 + offset_in(Box::whole(shape), strides, index)));
      } while (advance(index, box));
      table_.chunks.push_back(Extent::in_memory("memory", encode(values)));
    }
  }

  void require_present(Notes& /*notes*/) const override {}
  ChunkTable chunks() const override { return table_; }

 private:
  std::string encode(const Numbers& values) const {
    std::string raw(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(int32_t));
    if (table_.encoding.compression == Compression::kNone) return raw;
    std::string frame(ZSTD_compressBound(raw.size()), '\0');
    frame.resize(ZSTD_compress(frame.data(), frame.size(), raw.data(), raw.size(), 1));
    return frame;
  }

  ChunkTable table_;
};

// Groups the block's axes at random into a tensor's, with some room around them.
Placement random_placement(const Shape& block, std::mt19937& random, Shape& shape) {
  Placement placement;
  for (const size_t axis : shuffled(block.size(), random)) {
    if (shape.empty() || random() % 3 != 0) {
      placement.axes.emplace_back();
      shape.push_back(1);
    }
    placement.axes.back().push_back(axis);
    shape.back() *= block[axis];
  }
  for (int64_t& extent : shape) {
    const bool roomy = random() % 4 == 0;
    placement.origin.push_back(roomy ? 2 : 0);
    extent += roomy ? 3 : 0;
  }
  return placement;
}

int64_t position(const Placement& placement, const Shape& shape, const Shape& block,
                 const Shape& index) {
  int64_t flat = 0;
  for (size_t k = 0; k < shape.size(); ++k) {
    int64_t along = 0;
    for (const size_t axis : placement.axes[k]) along = along * block[axis] + index[axis];
    flat = flat * shape[k] + placement.origin[k] + along;
  }
  return flat;
}

TEST(Transfer, AnyMoveOnAnyRouteEqualsAnElementLoop) {
  const TemporaryFolder scratch;
  std::mt19937 random(7);
  std::set<Route> routes;
  int borrowing = 0;
  int redecoding = 0;
  for (int trial = 0; trial < 600; ++trial) {
    const Shape block = {3 + trial % 50, 2, 5 + trial % 7, 20 + trial % 23};
    Shape source_shape;
    Shape output_shape;
    Move move{0, block, random_placement(block, random, source_shape), {}, {}};
    move.to = random_placement(block, random, output_shape);
    Plan plan{{{{"source", DType::kInt32, source_shape},
                std::make_shared<CountingStorage>(source_shape, random)}},
              {{{"output", DType::kInt32, output_shape}, {}}},
              {{move}}};
    choose_tiles(plan, trial % 2 == 0 ? Tiling::kOutputOrder : Tiling::kSourceOrder,
                 500 + random() % 20000);

    Numbers expected(element_count(output_shape), 0);
    Shape index(block.size(), 0);
    do {
      expected[position(move.to, output_shape, block, index)] =
          static_cast<int32_t>(1 + position(move.from, source_shape, block, index));
    } while (advance(index, Box::whole(block)));

    Notes notes;
    Transfer transfer(std::move(plan), notes);
    const Latitude latitude{.keeps_order = random() % 4 == 0,
                            .borrows_output = random() % 2 == 0,
                            .scratch_room = std::array<int64_t, 3>{0, 60000, kGiB}[random() % 3]};
    Schedule schedule =
        make_schedule(transfer.workload(), {trial % 6 < 2 ? kGiB : kKiB, 3, {}}, latitude);
    schedule.workers = 3;
    schedule.slab_bytes[0] = 4 + static_cast<int64_t>(random() % 30000);
    routes.insert(schedule.routes[0]);
    redecoding += schedule.redecoded_bytes > 0 ? 1 : 0;
    EXPECT_LE(schedule.peak_scratch(), latitude.scratch_room);

    // As in a real output, each tile takes the place that was lent for it.
    const File output = File::scratch(scratch.path());
    Shape places = {0};
    for (const Task& task : transfer.workload().tasks) places.push_back(places.back() + task.bytes);
    std::atomic<bool> has_borrowed = false;
    const Outlet outlet{scratch.path(), [&](size_t task) {
                          has_borrowed = true;
                          return LentSpace{&output, places[task]};
                        }};
    execute(transfer.workload(), schedule, outlet, {}, [&](TaskContext& context) {
      output.write(places[context.task], transfer.compute(context),
                   transfer.workload().tasks[context.task].bytes);
    });
    borrowing += has_borrowed ? 1 : 0;
    Numbers actual(expected.size(), -1);
    for (size_t task = 0; task + 1 < places.size(); ++task) {
      std::vector<std::byte> tile(places[task + 1] - places[task]);
      output.read(places[task], tile.data(), std::ssize(tile));
      copy_into(View::packed(tile.data(), transfer.tile(task).box),
                reinterpret_cast<std::byte*>(actual.data()), Box::whole(output_shape),
                sizeof(int32_t));
    }
    ASSERT_TRUE(actual == expected) << "trial " << trial;
  }
  EXPECT_EQ(routes.size(), 5);
  EXPECT_GT(borrowing, 10);
  EXPECT_GT(redecoding, 10);
}

// Stacked matrices that are transposed, in chunks that cut any of the axes, evenly or not.
TEST(Transfer, ExpertsGoThroughWindowsWithoutScratch) {
  const TemporaryFolder scratch;
  std::mt19937 random(3);
  int windowed = 0;
  for (int trial = 0; trial < 100; ++trial) {
    const Shape shape = {5 + trial % 8, 3, 17, 10};
    Plan plan{
        {{{"source", DType::kInt32, shape}, std::make_shared<CountingStorage>(shape, random)}}};
    Shape firsts;
    for (int64_t matrix = 0; matrix < shape[0] * 3; matrix += 1 + trial % 2) {
      plan.outputs.push_back({{"", DType::kInt32, {10, 17}}, {}});
      const Placement from{{{}, {}, {0}, {1}}, {matrix / 3, matrix % 3, 0, 0}};
      plan.moves.push_back({{0, {17, 10}, from, {{{1}, {0}}, {0, 0}}, {}}});
      firsts.push_back(1 + matrix * 170);
    }
    choose_tiles(plan, Tiling::kOutputOrder, 400);
    Notes notes;
    Transfer transfer(std::move(plan), notes);
    const Schedule schedule = make_schedule(transfer.workload(), {kGiB, 3, {}});
    windowed += schedule.routes[0] == Route::kWindow ? 1 : 0;
    execute(transfer.workload(), schedule, {scratch.path()}, {}, [&](TaskContext& context) {
      const auto [number, output, box] = transfer.tile(context.task);
      const auto* values = reinterpret_cast<const int32_t*>(transfer.compute(context));
      for (int64_t i = 0; i < box.count(); ++i) {
        ASSERT_EQ(values[i], firsts[output] + i % 17 * 10 + box.start[0] + i / 17) << trial;
      }
    });
  }
  EXPECT_GT(windowed, 20);
}

// Gate and up, side by side in each expert's matrix.
TEST(Transfer, FusedExpertsGoThroughWindowsInStep) {
  const TemporaryFolder scratch;
  int windowed = 0;
  for (unsigned trial = 0; trial < 100; ++trial) {
    const Shape shape = {5 + trial % 8, 17, 10};
    Plan plan{{}, {{{"", DType::kInt32, {shape[0], 17, 20}}, {}}}, {{}}};
    for (size_t half = 0; half < 2; ++half) {
      std::mt19937 random(trial + (trial % 4 == 0 ? half : 0));  // Mostly, they are cut alike.
      plan.sources.push_back(
          {{"", DType::kInt32, shape}, std::make_shared<CountingStorage>(shape, random)});
      const Placement to{{{0}, {1}, {2}}, {0, 0, 10 * static_cast<int64_t>(half)}};
      plan.moves[0].push_back({half, shape, Placement::identity(3), to, {}});
    }
    choose_tiles(plan, Tiling::kOutputOrder, 1400);
    Notes notes;
    Transfer transfer(std::move(plan), notes);
    const Schedule schedule = make_schedule(transfer.workload(), {kGiB, 3, {}});
    windowed += schedule.routes[0] == Route::kWindow && schedule.routes[1] == Route::kWindow;
    execute(transfer.workload(), schedule, {scratch.path()}, {}, [&](TaskContext& context) {
      const Box box = transfer.tile(context.task).box;
      const auto* values = reinterpret_cast<const int32_t*>(transfer.compute(context));
      for (int64_t i = 0; i < box.count(); ++i)
        ASSERT_EQ(values[i], 1 + box.start[0] * 170 + i / 20 * 10 + i % 10) << trial;
    });
  }
  EXPECT_GT(windowed, 10);
}

}  // namespace
}  // namespace tensorferry
