#include "forward/backends/kept_tiles.h"

#include "base/units.h"

namespace tensorferry {

KeptTiles::KeptTiles(const Grid& tiles, int64_t element_size)
    : tiles_(tiles), element_size_(element_size), slots_(tiles.size()) {
  std::byte* place = memory_.reserve(element_count(tiles.shape()) * element_size);
  for (int64_t tile = 0; tile < tiles.size(); ++tile) {
    slots_[tile].place = place;
    place += tiles.box(tile).count() * element_size;
  }
}

void KeptTiles::fill(const ChunkTable& table, int64_t chunk, Workspace& workspace) {
  // A slab is still in the cache when it is dealt out.
  constexpr int64_t kCachedBytes = 512 * kKiB;
  const Box cell = table.full_cell(chunk);
  const Box whole = Box::whole(tiles_.shape());
  const Grid slabs(cell.size, contiguous_slab(cell.size, kCachedBytes / element_size_));
  std::byte* data = workspace.input.reserve(element_count(slabs.cell()) * element_size_);
  ChunkReader reader(table, chunk);
  for (int64_t number = 0; number < slabs.size(); ++number) {
    const Box stored = slabs.box(number).shifted(cell.start);
    reader.read(data, stored.count() * element_size_);
    const View slab{data, table.from_stored(stored), table.from_stored(c_strides(stored.size))};
    if (!overlaps(slab.box, whole)) continue;  // It is all padding.
    for (const int64_t tile : tiles_.cells_touching(intersect(slab.box, whole))) {
      const Box box = tiles_.box(tile);
      copy_into(slab.part(intersect(slab.box, box), element_size_), slots_[tile].place, box,
                element_size_);
    }
  }
}

View KeptTiles::read(int64_t tile, Feed* feed, Workspace& workspace) {
  Slot& slot = slots_[tile];
  const Box box = tiles_.box(tile);
  const std::lock_guard lock(slot.mutex);
  if (feed != nullptr && !slot.is_fed) {
    copy_into(feed->read(tile, workspace), slot.place, box, element_size_);
    slot.is_fed = true;
  }
  return View::packed(slot.place, box);
}

}  // namespace tensorferry
