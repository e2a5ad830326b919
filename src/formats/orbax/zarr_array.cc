#include "formats/orbax/zarr_array.h"

#include <algorithm>

#include "base/error.h"
#include "formats/metadata_text.h"
#include "formats/orbax/zarr_metadata.h"
#include "formats/presence.h"
#include "kernels/crc32c.h"
#include "storage/read_ahead.h"

namespace tensorferry {
namespace {

// A chunk that is not stored costs a checkpoint nothing to claim, and us a search and an entry.
constexpr int64_t kMaxAbsentChunks = int64_t{1} << 18;

Extent find(const ZarrStore& store, const std::string& name, const std::string& key) {
  return store.values->find(name.empty() ? key : name + "/" + key);
}

// Reads small values, and keeps a local file open for the next.
class SmallValueReader {
 public:
  void read(const Extent& value, void* data) {
    if (value.is_remote() || value.blob->bytes)
      return ExtentReader(value).read(0, data, value.length);
    if (!file_ || blob_ != value.blob) file_.emplace(File::open(value.blob->path));
    blob_ = value.blob;
    file_->read(value.offset, data, value.length);
  }

 private:
  std::shared_ptr<const Blob> blob_;
  std::optional<File> file_;
};

class ZarrStorage : public TensorStorage {
 public:
  ZarrStorage(ZarrStore store, std::string name, ZarrMetadata array)
      : store_(std::move(store)),
        name_(std::move(name)),
        array_(std::move(array)),
        cells_(array_.shape, array_.cell),
        shard_(array_.cell, array_.chunk) {}

  void require_present(Notes& notes) const override {
    const std::vector<Extent> values = find_cells();
    const auto absent = std::count_if(values.begin(), values.end(), std::logical_not());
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
    const std::vector<Extent> values = find_cells();
    if (array_.sharding) {
      add_shards(values, table);
      return table;
    }
    table.chunks.resize(table.grid.size());
    const Shape strides = table.from_stored(c_strides(table.grid.counts()));
    const Box all = Box::whole(cells_.counts());
    Shape position = all.start;
    for (const Extent& value : values) {
      table.chunks[offset_in(all, strides, position)] = value;
      advance(position, all);
    }
    return table;
  }

  bool has_remote_index() const override { return array_.sharding && is_remote(store_.folder); }

 private:
  using NumberedChunks = std::vector<std::pair<int64_t, Extent>>;

  void note_absent(int64_t cell) const {
    if (!store_.has_every_chunk) return;
    fail_absent("chunk {} of {} is missing from {}, whose metadata promises every chunk",
                array_.key(cells_.position(cell)), name_, store_.folder.string());
  }

  // The value of each cell. Their number is only a claim, so no room is made for them in advance.
  std::vector<Extent> find_cells() const {
    std::vector<Extent> values;
    std::atomic<int64_t>& absent_in_all = store_.counts->absent_chunks;
    int64_t absent = 0;
    const Box all = Box::whole(cells_.counts());
    Shape position = all.start;
    for (int64_t cell = 0; cell < cells_.size(); ++cell, advance(position, all)) {
      if (values.emplace_back(find(store_, name_, array_.key(position)))) continue;
      note_absent(cell);
      absent += Grid(cells_.box(cell).size, array_.chunk).size();
      if (absent + absent_in_all - counted_absent_ <= kMaxAbsentChunks) continue;
      fail(
          "{} has more than {} chunks that are not stored, which is the limit, and {} has some of "
          "them. Its copy is probably incomplete, or its metadata damaged.",
          store_.folder.string(), kMaxAbsentChunks, name_);
    }
    absent_in_all += absent - counted_absent_.exchange(absent);
    require_all_whole(values, name_);
    for (const Extent& value : values) {
      if (value && !array_.sharding) require_chunk_size(value);
    }
    return values;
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
    if (extent.length < std::max<int64_t>(expected / kBestRatio, 1)) {
      fail_damaged("a chunk of {} in {} is truncated: {} bytes cannot decode to {}", name_,
                   extent.blob->path.string(), extent.length, expected);
    }
  }

  [[noreturn]] void fail_index(const Extent& shard) const {
    if (shard.length < 1024) refuse_lfs_pointer(read_extent(shard), shard.blob->path);
    fail_damaged("the chunk index of {} in {} is damaged or truncated", name_,
                 shard.blob->path.string());
  }

  Extent index_of(const Extent& shard) const {
    constexpr int64_t kEntryBytes = 2 * sizeof(uint64_t);
    require_at_most(shard_.size(), kMaxChunks, "chunks", name_);
    const int64_t bytes =
        shard_.size() * kEntryBytes + (array_.sharding->index_has_crc ? kCrcBytes : 0);
    if (bytes > shard.length) fail_index(shard);
    return shard.part(array_.sharding->index_at_start ? 0 : shard.length - bytes, bytes);
  }

  // Offsets and lengths, in turn.
  std::vector<uint64_t> read_index(const Extent& shard, SmallValueReader& reader) const {
    const Extent stored = index_of(shard);
    std::vector<uint64_t> index(2 * shard_.size() + 1, 0);
    reader.read(stored, index.data());
    const int64_t entry_bytes = stored.length - kCrcBytes;
    if (array_.sharding->index_has_crc && index.back() != crc32c(index.data(), entry_bytes)) {
      fail_index(shard);
    }
    return index;
  }

  // The table is made once the indexes have shown that their chunks exist.
  void add_shards(const std::vector<Extent>& shards, ChunkTable& table) const {
    std::vector<Extent> indexes;
    for (const Extent& shard : shards) {
      if (has_remote_index() && shard) indexes.push_back(index_of(shard));
    }
    const Prefetch fetched(std::move(indexes));
    SmallValueReader reader;
    NumberedChunks found;
    for (int64_t cell = 0; cell < std::ssize(shards); ++cell) {
      if (shards[cell]) read_shard(cell, shards[cell], table, reader, found);
    }
    table.chunks.resize(table.grid.size());
    for (auto& [number, chunk] : found) table.chunks[number] = std::move(chunk);
  }

  void read_shard(int64_t cell, const Extent& shard, const ChunkTable& table,
                  SmallValueReader& reader, NumberedChunks& found) const {
    const Shape& per_shard = shard_.counts();
    const std::vector<uint64_t> index = read_index(shard, reader);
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
      Extent chunk = shard.part(static_cast<int64_t>(offset), static_cast<int64_t>(length));
      require_chunk_size(chunk);
      found.emplace_back(number, std::move(chunk));
    }
  }

  ZarrStore store_;
  std::string name_;
  ZarrMetadata array_;
  Grid cells_;
  Grid shard_;  // The chunks of one cell.
  // Its share of the store's count, which every search would otherwise add again.
  mutable std::atomic<int64_t> counted_absent_ = 0;
};

}  // namespace

bool has_zarr_array(const ZarrStore& store, const std::string& name) {
  return static_cast<bool>(find(store, name, zarr_metadata_key(store.zarr3)));
}

Tensor open_zarr_array(const ZarrStore& store, const std::string& name) {
  const std::string key = zarr_metadata_key(store.zarr3);
  const Extent stored = find(store, name, key);
  if (!stored) fail_absent("{} lists {}, but its {} is missing", store.folder.string(), name, key);
  const std::string text = read_metadata_text(stored);
  refuse_lfs_pointer(text, stored.blob->path);
  ZarrMetadata array =
      parse_zarr_metadata(text, store.zarr3, fmt::format("{} in {}", name, store.folder.string()));
  // A shard's index lists its chunks outside the array too.
  const int64_t chunks =
      Grid(array.shape, array.cell).size() * Grid(array.cell, array.chunk).size();
  require_at_most(store.counts->chunks += chunks, kMaxChunksInAll, "chunks", store.folder.native());
  TensorInfo info{name, array.dtype, array.shape};
  return {std::move(info), std::make_shared<ZarrStorage>(store, name, std::move(array))};
}

}  // namespace tensorferry
