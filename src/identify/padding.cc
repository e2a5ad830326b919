#include "identify/padding.h"

#include <algorithm>

#include "formats/chunk_reader.h"
#include "model/presets.h"

namespace tensorferry {
namespace {

constexpr int64_t kMaxPaddingRows = 1024;

// One past the last row from `first` on that has a bit set.
int64_t end_of_used_rows(const ChunkTable& table, int64_t first) {
  const Shape& shape = table.grid.shape();
  int64_t end = first;
  std::vector<std::byte> row(table.grid.cell()[1] * table.element_size);
  for (const int64_t chunk :
       table.grid.cells_touching({{first, 0}, {shape[0] - first, shape[1]}})) {
    const Box box = table.grid.box(chunk);
    ChunkReader reader(table, chunk);
    for (int64_t number = box.start[0]; number < box.end(0); ++number) {
      reader.read(row.data(), std::ssize(row));
      const auto is_set = [](std::byte value) { return value != std::byte{0}; };
      if (number >= end && std::any_of(row.begin(), row.end(), is_set)) end = number + 1;
    }
  }
  return end;
}

}  // namespace

void find_vocabulary_padding(KnownModel& known) {
  Architecture& architecture = known.model.architecture;
  const int64_t rows = known.model.form.vocab_rows;
  const bool family_pads = find_preset(known.model.name()).hf.contains("vocab_size");
  if (known.config || !family_pads || !architecture.tied || architecture.vocab != rows) return;
  const ChunkTable table = known.tree.embedding()->storage->chunks();
  if (table.order[0] != 0) return;
  const int64_t first = std::max<int64_t>(0, rows - kMaxPaddingRows);
  if (const int64_t end = end_of_used_rows(table, first); end > first) architecture.vocab = end;
}

}  // namespace tensorferry
