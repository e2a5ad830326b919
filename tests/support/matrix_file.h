#pragma once

#include <fstream>
#include <random>

#include "forward/backends/param_store.h"
#include "kernels/cast.h"
#include "temporary_folder.h"

namespace tensorferry {

// Whole numbers that every float type holds, by input and then by output.
struct Numbers {
  int64_t inputs;
  int64_t outputs;
  std::vector<float> values;

  Numbers(int64_t input_count, int64_t output_count, unsigned seed = 1)
      : inputs(input_count), outputs(output_count), values(inputs * outputs) {
    std::mt19937 random(seed);
    for (float& value : values) value = static_cast<float>(random() % 200);
  }
  float& at(int64_t input, int64_t output) { return values[input * outputs + output]; }
};

struct MatrixForm {
  DType dtype = DType::kBFloat16;
  bool outputs_first = false;
  Shape cell;  // Of a chunk, in stored axes. Without it there is one.
  std::vector<size_t> order = {0, 1};
};

// A matrix in a file of raw chunks.
class MatrixFile {
 public:
  MatrixFile(const Numbers& numbers, const MatrixForm& form) : form_(form) {
    const Shape shape = form.outputs_first ? Shape{numbers.outputs, numbers.inputs}
                                           : Shape{numbers.inputs, numbers.outputs};
    ChunkTable& table = storage_->table;
    table = {.name = "kernel", .element_size = size_of(form.dtype), .order = form.order};
    table.grid =
        Grid(table.to_stored(shape), form.cell.empty() ? table.to_stored(shape) : form.cell);
    write(numbers);
    for (int64_t chunk = 0; chunk < table.grid.size(); ++chunk)
      table.chunks.push_back({Blob::of(file_), chunk * table.chunk_bytes(), table.chunk_bytes()});
    tensor_ = {{table.name, form.dtype, shape}, storage_};
    param = {.tensor = &tensor_,
             .box = Box::whole(shape),
             .inputs = {numbers.inputs},
             .outputs = {numbers.outputs},
             .outputs_first = form.outputs_first,
             .output_axis = form.outputs_first ? 0U : 1U};
  }

  // Replaces what the file holds.
  void write(Numbers numbers) const {
    const ChunkTable& table = storage_->table;
    std::vector<float> stored;
    for (int64_t chunk = 0; chunk < table.grid.size(); ++chunk) {
      const Box cell = table.full_cell(chunk);
      Shape index = cell.start;
      do {
        const bool is_swapped = form_.outputs_first != (form_.order[0] == 1);
        const int64_t input = index[is_swapped ? 1 : 0];
        const int64_t output = index[is_swapped ? 0 : 1];
        const bool is_padding = input >= numbers.inputs || output >= numbers.outputs;
        stored.push_back(is_padding ? -1 : numbers.at(input, output));
      } while (advance(index, cell));
    }
    std::string bytes(stored.size() * table.element_size, 0);
    cast(reinterpret_cast<const std::byte*>(stored.data()), DType::kFloat32,
         reinterpret_cast<std::byte*>(bytes.data()), form_.dtype, std::ssize(stored));
    std::ofstream(file_, std::ios::binary) << bytes;
  }

  Param param;

 private:
  struct Storage : TensorStorage {
    ChunkTable table;
    void require_present(Notes& /*notes*/) const override {}
    ChunkTable chunks() const override { return table; }
  };

  MatrixForm form_;
  TemporaryFolder folder_;
  Path file_ = folder_.path() / "chunks";
  std::shared_ptr<Storage> storage_ = std::make_shared<Storage>();
  Tensor tensor_;
};

}  // namespace tensorferry
