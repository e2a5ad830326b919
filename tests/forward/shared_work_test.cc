#include "forward/backends/shared_work.h"

#include <gtest/gtest.h>

#include "base/units.h"
#include "forward/backends/real_backend.h"
#include "matrix_file.h"

namespace tensorferry {
namespace {

Value ones(int64_t tokens, const Shape& features) {
  Value value = make_value(tokens, features);
  std::fill_n(value.data(), element_count(value.shape), 1.0F);
  return value;
}

Value with_last_changed(const Value& like) {
  Value value = ones(like.tokens(), like.features());
  value.data()[element_count(value.shape) - 1] = 2;
  return value;
}

TEST(SharedWork, GivesAProductOnlyForTheSameOperands) {
  const MatrixFile first(Numbers(4, 6, 1), {});
  const MatrixFile second(Numbers(4, 6, 2), {});
  const MatrixFile first_again(Numbers(4, 6, 1), {.outputs_first = true});
  ParamStore store(2, kGiB, false);
  SharedWork work(store, kMiB);
  const Value x = ones(3, {4});
  const Value result = ones(3, {6});
  work.offer(Product{x, {0, 1, 3}, {first.param, second.param}}, result);

  EXPECT_FALSE(work.take(Product{with_last_changed(x), {0, 1, 3}, {first.param, second.param}}));
  EXPECT_FALSE(work.take(Product{x, {0, 2, 3}, {first.param, second.param}}));
  EXPECT_FALSE(work.take(Product{x, {0, 1, 3}, {first.param, first.param}}));
  EXPECT_FALSE(work.take(Product{x, {0, 1, 3}, {second.param, first.param}}));
  const Product same{ones(3, {2, 2}), {0, 1, 3}, {first_again.param, second.param}};
  EXPECT_EQ(work.take(same).value_or(Value()).memory, result.memory);
  work.clear();
  EXPECT_FALSE(work.take(same));
}

TEST(SharedWork, GivesAnAttentionOnlyForTheSameOperandsAndSettings) {
  const MatrixFile sinks(Numbers(1, 2, 1), {});
  const MatrixFile other_sinks(Numbers(1, 2, 2), {});
  const auto inputs = [&] {
    return AttentionInputs{
        ones(3, {2, 4}),
        ones(3, {2, 4}),
        ones(3, {2, 4}),
        {.sinks = sinks.param, .compressed = ones(1, {4}), .selected = ones(3, {1})}};
  };
  ParamStore store(1, kGiB, false);
  SharedWork work(store, kMiB);
  work.offer(inputs(), ones(3, {2, 4}));
  EXPECT_TRUE(work.take(inputs()));
  const std::vector<std::function<void(AttentionInputs&)>> changes = {
      [](auto& in) { in.query = with_last_changed(in.query); },
      [](auto& in) { in.key = with_last_changed(in.key); },
      [](auto& in) { in.value = with_last_changed(in.value); },
      [](auto& in) {
        in.key = ones(3, {1, 8});
      },
      [](auto& in) { in.how.scale = 1.000001; },
      [](auto& in) { in.how.window = 2; },
      [](auto& in) { in.how.cap = 50; },
      [](auto& in) { in.how.sinks.reset(); },
      [&](auto& in) { in.how.sinks = other_sinks.param; },
      [](auto& in) { in.how.is_chunked = true; },
      [](auto& in) { in.how.compressed = with_last_changed(in.how.compressed); },
      [](auto& in) { in.how.compress_ratio = 2; },
      [](auto& in) { in.how.selected = with_last_changed(in.how.selected); },
      [](auto& in) { in.how.block_size = 2; }};
  for (size_t i = 0; i < changes.size(); ++i) {
    AttentionInputs changed = inputs();
    changes[i](changed);
    EXPECT_FALSE(work.take(changed)) << i;
  }
}

TEST(SharedWork, HoldsNoMoreThanItsRoom) {
  const MatrixFile matrix(Numbers(4, 6), {});
  const Product product{ones(3, {4}), {0, 3}, {matrix.param}};
  constexpr int64_t kBytes = sizeof(float) * 3 * (4 + 6);
  ParamStore store(1, kGiB, false);
  for (const int64_t room : {kBytes - 1, kBytes}) {
    SharedWork work(store, room);
    work.offer(product, ones(3, {6}));
    EXPECT_EQ(work.take(product).has_value(), room == kBytes);
  }
}

}  // namespace
}  // namespace tensorferry
