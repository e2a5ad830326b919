#include <gtest/gtest.h>

#include <bit>
#include <deque>
#include <random>

#include "compare/diagnosis.h"
#include "model/model.h"

namespace tensorferry {
namespace {

class Comparison : public testing::Test {
 protected:
  using Floats = std::vector<float>;
  static constexpr int64_t kSide = 16;

  static Floats matrix(unsigned seed) {
    std::mt19937 random(seed);
    std::normal_distribution<float> normal;
    Floats values(kSide * kSide);
    for (float& value : values) value = normal(random);
    return values;
  }

  template <typename Element>
  const Tensor& stored(const std::vector<Element>& values, DType dtype) {
    std::string bytes(reinterpret_cast<const char*>(values.data()),
                      values.size() * sizeof(Element));
    return tensors_.emplace_back(
        plain_tensor({"", dtype, {kSide, kSide}}, Extent::in_memory("memory", std::move(bytes))));
  }

  Pair& add(const Tensor& subject, const Floats& reference, Role role = {}, int64_t layer = 0) {
    Pair& pair = pairs_.emplace_back(Pair::of_tensors(subject, stored(reference, DType::kFloat32)));
    pair.role = std::move(role);
    pair.layer = layer;
    pair.inputs = kSide;
    return pair;
  }

  Pair& add(const Floats& subject, const Floats& reference, Role role = {}, int64_t layer = 0) {
    return add(stored(subject, DType::kFloat32), reference, std::move(role), layer);
  }

  std::vector<Tally> tallies() const { return tally_pairs(pairs_, Tiling::kOutputOrder, {}); }

  // One for each pair. It is empty for a pair that is equal.
  Strings codes() const {
    Strings all(pairs_.size());
    const Architecture architecture = model_from_settings(Settings()).architecture;
    for (const auto& [pair, diagnosis] :
         diagnose(pairs_, tallies(), architecture, Tiling::kOutputOrder, {}))
      all[pair] = diagnosis.explanation.code;
    return all;
  }

 private:
  std::deque<Tensor> tensors_;
  std::vector<Pair> pairs_;
};

TEST_F(Comparison, CountsAndMeasuresTheElementsThatDiffer) {
  const Floats reference(kSide * kSide, 3);
  Floats subject = reference;
  subject[5] = 0;
  subject.back() = 7;
  add(subject, reference);
  const Tally tally = tallies()[0];
  EXPECT_EQ(tally.differing, 2);
  EXPECT_EQ(tally.zero_in_subject, 1);
  EXPECT_EQ(tally.zero_in_reference, 0);
  EXPECT_DOUBLE_EQ(tally.squared_error, 9 + 16);
  EXPECT_DOUBLE_EQ(tally.largest_error, 4);
}

TEST_F(Comparison, OneUnitInTheLastPlaceIsADifference) {
  Floats subject = matrix(1);
  subject[100] = std::nextafter(subject[100], INFINITY);
  add(subject, matrix(1));
  EXPECT_EQ(tallies()[0].differing, 1);
}

// The reference lies halfway between bfloat16's 0x3F81 and 0x3F82, and ties go to the even one.
TEST_F(Comparison, ACastIsEqualOnlyIfItRoundsAsNumpyDoes) {
  const Floats reference(kSide * kSide, std::bit_cast<float>(0x3F818000));
  add(stored(std::vector<uint16_t>(kSide * kSide, 0x3F82), DType::kBFloat16), reference);
  add(stored(std::vector<uint16_t>(kSide * kSide, 0x3F81), DType::kBFloat16), reference);
  EXPECT_EQ(tallies()[0].differing, 0);
  EXPECT_EQ(tallies()[1].differing, kSide * kSide);
}

TEST_F(Comparison, NamesATranspositionOnlyIfItHoldsOnEveryElement) {
  const auto transpose = [](const Floats& values) {
    Floats result(values.size());
    for (size_t i = 0; i < values.size(); ++i) result[i] = values[i % kSide * kSide + i / kSide];
    return result;
  };
  add(transpose(matrix(1)), matrix(1));
  Floats nearly = transpose(matrix(2));
  std::swap(nearly[1], nearly[2]);  // This leaves every sum as it was.
  add(nearly, matrix(2));
  EXPECT_EQ(codes(), (Strings{"transposed", kUnexplained}));
}

TEST_F(Comparison, NamesWeightsThatChangedPlaces) {
  add(matrix(2), matrix(1), Role::kGate);
  add(matrix(1), matrix(2), Role::kUp);
  add(matrix(4), matrix(3), Role::kQuery, 2);
  add(matrix(3), matrix(4), Role::kQuery, 10);
  add(matrix(5), matrix(5), Role::kQuery, 11);
  EXPECT_EQ(codes(),
            (Strings{"gate-up-swapped", "gate-up-swapped", "layer-order", "layer-order", ""}));
}

// transformers rotates element i of a head with i + 4, and MaxText's Llama 3.1 its neighbours.
TEST_F(Comparison, NamesHeadsInTheOtherRopeOrder) {
  const Shape rows = {0, 4, 1, 5, 2, 6, 3, 7, 8, 12, 9, 13, 10, 14, 11, 15};
  const Floats reference = matrix(1);
  Floats subject;
  for (const int64_t row : rows) {
    const auto start = reference.begin() + row * kSide;
    subject.insert(subject.end(), start, start + kSide);
  }
  add(subject, reference, Role::kQuery).head_dim = 8;
  EXPECT_EQ(codes(), Strings{"rotary-order"});
}

}  // namespace
}  // namespace tensorferry
