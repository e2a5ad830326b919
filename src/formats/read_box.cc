#include "formats/read_box.h"

#include <algorithm>

#include "base/buffer.h"
#include "base/interrupt.h"
#include "base/threads.h"
#include "base/units.h"
#include "formats/chunk_batches.h"
#include "formats/chunk_reader.h"
#include "kernels/strided_copy.h"

namespace tensorferry {
namespace {

constexpr int64_t kSlabBytes = 4 * kMiB;

// Boxes are in stored axes.
class BoxReader {
 public:
  BoxReader(const Tensor& tensor, const Box& box, std::byte* target)
      : table_(tensor.storage->chunks()), box_(table_.to_stored(box)), target_(target) {}

  void read(int threads) const {
    const std::vector<int64_t> chunks = table_.grid.cells_touching(box_);
    std::vector<Buffer> spares(threads);
    if (table_.encoding.is_read_whole()) {
      const std::vector<ChunkBatch> batches = batches_of(table_, chunks);
      return parallel_for(threads, std::ssize(batches), [&](int64_t i, int thread) {
        read_batch(table_, batches[i], [&](int64_t chunk) { decode(chunk, spares[thread]); });
      });
    }
    std::vector<std::pair<int64_t, Box>> slabs;
    for (const int64_t chunk : chunks) {
      for (const Box& slab : slabs_of(intersect(table_.grid.box(chunk), box_))) {
        slabs.emplace_back(chunk, slab);
      }
    }
    parallel_for(threads, std::ssize(slabs), [&](int64_t i, int thread) {
      const std::pair<int64_t, Box>& slab = slabs[i];
      place(slab.second, spares[thread],
            [&](std::byte* data) { read_chunk_ranges(table_, slab.first, slab.second, data); });
    });
  }

 private:
  int64_t bytes_of(const Box& box) const { return box.count() * table_.element_size; }

  // Runs of `whole`, from front to back.
  std::vector<Box> slabs_of(const Box& whole) const {
    const Grid grid(whole.size, contiguous_slab(whole.size, kSlabBytes / table_.element_size));
    std::vector<Box> slabs;
    for (int64_t number = 0; number < grid.size(); ++number) {
      slabs.push_back(grid.box(number).shifted(whole.start));
    }
    return slabs;
  }

  // To its end, where the checksum is.
  void decode(int64_t chunk, Buffer& spare) const {
    ChunkReader reader(table_, chunk);
    for (const Box& slab : slabs_of(table_.full_cell(chunk))) {
      throw_if_interrupted();
      if (overlaps(slab, box_)) {
        place(slab, spare, [&](std::byte* data) { reader.read(data, bytes_of(slab)); });
      } else {
        reader.skip(bytes_of(slab));
      }
    }
  }

  // `fetch` writes the slab in C order: straight into the target, where it is one run of that.
  void place(const Box& slab, Buffer& spare, const std::function<void(std::byte*)>& fetch) const {
    const Box part = intersect(slab, box_);
    if (part == slab && std::is_sorted(table_.order.begin(), table_.order.end()) &&
        run_length(slab.size, box_.size) == slab.count()) {
      return fetch(target_ +
                   offset_in(box_, c_strides(box_.size), slab.start) * table_.element_size);
    }
    std::byte* data = spare.reserve(bytes_of(slab));
    fetch(data);
    const View stored = View::packed(data, slab).part(part, table_.element_size);
    copy_into({stored.data, table_.from_stored(part), table_.from_stored(stored.strides)}, target_,
              table_.from_stored(box_), table_.element_size);
  }

  ChunkTable table_;
  Box box_;
  std::byte* target_;
};

}  // namespace

void require_inside(const TensorInfo& tensor, const Box& box) {
  bool fits = box.rank() == tensor.shape.size() && box.start.size() == box.rank();
  for (size_t axis = 0; fits && axis < box.rank(); ++axis) {
    fits = box.start[axis] >= 0 && box.size[axis] >= 0 &&
           box.size[axis] <= tensor.shape[axis] - box.start[axis];
  }
  if (!fits) fail("the ranges lie outside {}, of {}.", tensor.name, format_shape(tensor.shape));
}

void read_box(const Tensor& tensor, const Box& box, std::byte* target, int threads, Notes& notes) {
  require_inside(tensor, box);
  if (box.count() == 0) return;
  tensor.storage->require_present(notes);
  BoxReader(tensor, box, target).read(std::max(threads, 1));
}

}  // namespace tensorferry
