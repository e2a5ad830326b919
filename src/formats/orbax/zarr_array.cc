#include "formats/orbax/zarr_array.h"

#include "base/error.h"
#include "formats/orbax/zarr_metadata.h"
#include "kernels/crc32c.h"
#include "storage/read_ahead.h"

namespace tensorferry {
namespace {

Extent find(const ZarrStore& store, const std::string& name, const std::string& key) {
  return store.values->find(name.empty() ? key : name + "/" + key);
}

class ZarrStorage : public TensorStorage {
 public:
  ZarrStorage(ZarrStore store, std::string name, ZarrMetadata array)
      : store_(std::move(store)),
        name_(std::move(name)),
        array_(std::move(array)),
        cells_(array_.shape, array_.cell) {}

  void require_present(Notes& notes) const override {
    int64_t absent = 0;
    for (int64_t cell = 0; cell < cells_.size(); ++cell) absent += find_cell(cell) ? 0 : 1;
    if (absent == 0) return;
    notes.warn(fmt::format(
        "{} of {} chunks of {} are not stored, and read as the fill value. Orbax before 0.10 left "
        "out all-zero chunks, but a lost chunk looks the same.",
        absent, cells_.size(), name_));
  }

  ChunkTable chunks() const override {
    ChunkTable table{name_,      size_of(array_.dtype), array_.order, {}, array_.encoding, {},
                     array_.fill};
    table.grid = Grid(table.to_stored(array_.shape), table.to_stored(array_.chunk));
    table.chunks.resize(table.grid.size());
    std::vector<Extent> values;
    std::vector<Extent> indexes;
    for (int64_t cell = 0; cell < cells_.size(); ++cell) {
      values.push_back(find_cell(cell));
      if (has_remote_index() && values.back()) indexes.push_back(index_of(values.back()));
    }
    const Prefetch fetched(std::move(indexes));
    for (int64_t cell = 0; cell < cells_.size(); ++cell) {
      const Extent& value = values[cell];
      if (!value) continue;
      if (array_.sharding) {
        add_shard(cell, value, table);
      } else {
        table.chunks[table.grid.number(table.to_stored(cells_.position(cell)))] = value;
      }
    }
    return table;
  }

  bool has_remote_index() const override { return array_.sharding && is_remote(store_.folder); }

 private:
  void note_absent(int64_t cell) const {
    if (!store_.has_every_chunk) return;
    fail_absent("chunk {} of {} is missing from {}, whose metadata promises every chunk",
                array_.key(cells_.position(cell)), name_, store_.folder.string());
  }

  Extent find_cell(int64_t cell) const {
    Extent value = find(store_, name_, array_.key(cells_.position(cell)));
    if (value) {
      require_whole(value, name_);
      if (!array_.sharding) require_chunk_size(value);
    } else {
      note_absent(cell);
    }
    return value;
  }

  void require_chunk_size(const Extent& extent) const {
    const int64_t expected =
        element_count(array_.chunk) * size_of(array_.dtype) + (array_.encoding.crc ? kCrcBytes : 0);
    if (array_.encoding.compression == Compression::kNone && extent.length != expected) {
      fail_damaged("a chunk of {} in {} is truncated or has grown: it has {} bytes, not {}", name_,
                   extent.blob->path.string(), extent.length, expected);
    }
    // zstd's best is 128 KiB from 4 bytes, so nothing need be decoded to refuse more.
    constexpr int64_t kBestRatio = 32 * kKiB;
    if (extent.length < expected / kBestRatio) {
      fail_damaged("a chunk of {} in {} is truncated: {} bytes cannot decode to {}", name_,
                   extent.blob->path.string(), extent.length, expected);
    }
  }

  [[noreturn]] void fail_index(const Extent& shard) const {
    if (shard.length < 1024) refuse_lfs_pointer(read_extent(shard), shard.blob->path);
    fail_damaged("the chunk index of {} in {} is damaged or truncated", name_,
                 shard.blob->path.string());
  }

  int64_t index_entries() const { return Grid(array_.cell, array_.chunk).size(); }

  Extent index_of(const Extent& shard) const {
    constexpr int64_t kEntryBytes = 2 * sizeof(uint64_t);
    require_at_most(index_entries(), kMaxChunks, "chunks", name_);
    const int64_t bytes =
        index_entries() * kEntryBytes + (array_.sharding->index_has_crc ? kCrcBytes : 0);
    if (bytes > shard.length) fail_index(shard);
    return shard.part(array_.sharding->index_at_start ? 0 : shard.length - bytes, bytes);
  }

  // Offsets and lengths, in turn.
  std::vector<uint64_t> read_index(const Extent& shard) const {
    const Extent stored = index_of(shard);
    std::vector<uint64_t> index(2 * index_entries() + 1, 0);
    ExtentReader(stored).read(0, index.data(), stored.length);
    const int64_t entry_bytes = stored.length - kCrcBytes;
    if (array_.sharding->index_has_crc && index.back() != crc32c(index.data(), entry_bytes)) {
      fail_index(shard);
    }
    return index;
  }

  void add_shard(int64_t cell, const Extent& shard, ChunkTable& table) const {
    const Shape per_shard = Grid(array_.cell, array_.chunk).counts();
    const std::vector<uint64_t> index = read_index(shard);
    const auto size = static_cast<uint64_t>(shard.length);
    for (const int64_t number : table.grid.cells_touching(table.to_stored(cells_.box(cell)))) {
      const Shape position = table.from_stored(table.grid.position(number));
      int64_t entry = 0;
      for (const size_t axis : array_.sharding->order) {
        entry = entry * per_shard[axis] + position[axis] % per_shard[axis];
      }
      const uint64_t offset = index[2 * entry];
      const uint64_t length = index[2 * entry + 1];
      if (offset == UINT64_MAX && length == UINT64_MAX) {
        note_absent(cell);
        continue;
      }
      if (offset > size || length > size - offset) fail_index(shard);
      table.chunks[number] = shard.part(static_cast<int64_t>(offset), static_cast<int64_t>(length));
      require_chunk_size(table.chunks[number]);
    }
  }

  ZarrStore store_;
  std::string name_;
  ZarrMetadata array_;
  Grid cells_;
};

}  // namespace

bool has_zarr_array(const ZarrStore& store, const std::string& name) {
  return static_cast<bool>(find(store, name, zarr_metadata_key(store.zarr3)));
}

Tensor open_zarr_array(const ZarrStore& store, const std::string& name) {
  const std::string key = zarr_metadata_key(store.zarr3);
  const Extent stored = find(store, name, key);
  if (!stored) fail_absent("{} lists {}, but its {} is missing", store.folder.string(), name, key);
  const std::string text = read_extent(stored);
  refuse_lfs_pointer(text, stored.blob->path);
  ZarrMetadata array =
      parse_zarr_metadata(text, store.zarr3, fmt::format("{} in {}", name, store.folder.string()));
  require_at_most(*store.opened_chunks += Grid(array.shape, array.chunk).size(), kMaxChunksInAll,
                  "chunks", store.folder.native());
  TensorInfo info{name, array.dtype, array.shape};
  return {std::move(info), std::make_shared<ZarrStorage>(store, name, std::move(array))};
}

}  // namespace tensorferry
