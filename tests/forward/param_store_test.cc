#include "forward/backends/param_store.h"

#include <gtest/gtest.h>

#include <cmath>

#include "base/units.h"
#include "matrix_file.h"

namespace tensorferry {
namespace {

const MatrixForm kInputsFirst;
const MatrixForm kOutputsFirst{.outputs_first = true};

std::vector<float> served(ParamStore& store, const Param& param) {
  const int64_t inputs = param.inputs[0];
  Numbers found(inputs, param.outputs[0], 0);
  store.keep({&param, 1});
  store.for_each_tile(param, [&](const ParamStore::Tile& tile) {
    const float* values = tile.load();
    for (int64_t input = 0; input < inputs; ++input) {
      for (int64_t i = 0; i < tile.count; ++i) {
        found.at(input, tile.first + i) =
            values[param.outputs_first ? i * inputs + input : input * tile.count + i];
      }
    }
  });
  return found.values;
}

TEST(ParamStore, KeepsTheWeightsThatFitInTheirStoredType) {
  const Numbers before(30, 701, 1);
  const Numbers after(30, 701, 2);
  for (const MatrixForm& form : {kInputsFirst, kOutputsFirst}) {
    const MatrixFile first(before, form);
    const MatrixFile second(before, form);
    ParamStore store(3, 2 * first.param.tensor->bytes() - 1, true);
    for (const MatrixFile* file : {&first, &second}) {
      EXPECT_EQ(served(store, file->param), before.values);
      file->write(after);
    }
    EXPECT_EQ(served(store, first.param), before.values);
    EXPECT_EQ(served(store, second.param), after.values);
  }
}

TEST(ParamStore, FillsKeptTilesFromChunksOfAnyShape) {
  const Numbers numbers(300, 701);
  // The last chunks have too few outputs to be read by ranges, and are padded on both axes.
  const MatrixForm small{.cell = {7, 23}};
  const MatrixForm of_several_slabs{.dtype = DType::kFloat32, .cell = {600, 690}};
  const MatrixForm turned{.outputs_first = true, .cell = {7, 23}, .order = {1, 0}};
  for (const MatrixForm& form : {small, of_several_slabs, turned}) {
    const MatrixFile file(numbers, form);
    ParamStore store(3, kGiB, true);
    EXPECT_EQ(served(store, file.param), numbers.values);
  }
}

TEST(ParamStore, FitsTilesToChunksInsteadOfStagingThem) {
  const Numbers before(30, 800, 1);
  const Numbers after(30, 800, 2);
  const MatrixFile file(before, {.cell = {30, 80}});
  ParamStore store(3, kGiB, false);
  EXPECT_EQ(served(store, file.param), before.values);
  file.write(after);
  EXPECT_EQ(served(store, file.param), after.values);
}

bool have_same_bits(const MatrixFile& ours, const MatrixFile& theirs) {
  return ParamStore(3, kGiB, false).have_same_bits({&ours.param, 1}, {&theirs.param, 1});
}

TEST(ParamStore, OneElementMakesMatricesDiffer) {
  const Numbers numbers(6, 800);
  // The last form has other tiles than the rest: 240 outputs against 267.
  const std::vector<MatrixForm> forms = {
      kInputsFirst, kOutputsFirst, {.dtype = DType::kFloat32}, {.cell = {6, 80}}};
  for (const MatrixForm& our_form : forms) {
    for (const MatrixForm& their_form : forms) {
      const MatrixFile ours(numbers, our_form);
      const MatrixFile theirs(numbers, their_form);
      EXPECT_TRUE(have_same_bits(ours, theirs));
      for (const int64_t output : {0, 239, 240, 266, 267, 500, 719, 720, 799}) {
        Numbers changed = numbers;
        changed.at(output % 2 == 0 ? 0 : 5, output) += 1;
        theirs.write(changed);
        EXPECT_FALSE(have_same_bits(ours, theirs)) << output;
      }
    }
  }
}

TEST(ParamStore, DoesNotRoundTheWiderSideToCompare) {
  Numbers numbers(6, 8);
  const MatrixFile narrow(numbers, kInputsFirst);
  numbers.at(1, 1) = std::nextafter(numbers.at(1, 1), 1000.0F);
  const MatrixFile wide(numbers, {.dtype = DType::kFloat32});
  EXPECT_FALSE(have_same_bits(narrow, wide));
  EXPECT_FALSE(have_same_bits(wide, narrow));
}

TEST(ParamStore, TheSameBytesAreAnotherMatrixWhenTheyAreReadTransposed) {
  const MatrixFile ours(Numbers(64, 64), kInputsFirst);
  MatrixFile theirs(Numbers(64, 64), kInputsFirst);
  theirs.param.outputs_first = true;
  theirs.param.output_axis = 0;
  EXPECT_FALSE(have_same_bits(ours, theirs));
}

}  // namespace
}  // namespace tensorferry
