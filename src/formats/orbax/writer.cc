#include "formats/orbax/writer.h"

#include <zstd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <new>

#include "base/error.h"
#include "base/units.h"
#include "formats/orbax/metadata_writer.h"
#include "formats/orbax/ocdbt_writer.h"
#include "formats/orbax/zarr_metadata.h"
#include "kernels/strided_copy.h"
#include "storage/staged_output.h"

namespace tensorferry {
namespace {

constexpr int64_t kMaxChunksInTile = 4;

// MaxText mostly shards axis 0, and a host reads whole chunks. Where a tile spans that axis, it is
// cut, so that each host does not have to read the whole tensor.
Shape chunk_shape(const OutputTensor& tensor) {
  Shape chunk = tensor.tile;
  if (chunk.empty() || chunk[0] != tensor.shape[0]) return chunk;
  const int64_t tile_bytes = element_count(chunk) * size_of(tensor.dtype);
  int64_t chunks = std::clamp<int64_t>(tile_bytes / kMiB, 1, kMaxChunksInTile);
  while (chunk[0] % chunks != 0) --chunks;
  chunk[0] /= chunks;
  return chunk;
}

int64_t compress(const std::byte* data, int64_t bytes, std::byte* out) {
  thread_local const std::unique_ptr<ZSTD_CCtx, size_t (*)(ZSTD_CCtx*)> context(ZSTD_createCCtx(),
                                                                                ZSTD_freeCCtx);
  if (!context) throw std::bad_alloc();
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_compressionLevel, 1);
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_checksumFlag, 1);
  const size_t size = ZSTD_compress2(context.get(), out, ZSTD_compressBound(bytes), data, bytes);
  if (ZSTD_isError(size) != 0) throw EnvironmentError(ZSTD_getErrorName(size));
  return static_cast<int64_t>(size);
}

// Each chunk is one span of its tile's piece if it is compressed, and else two, with its CRC.
class OrbaxWriter : public TensorWriter {
 public:
  OrbaxWriter(StagedOutput& staged, Path step, const std::vector<OutputTensor>& tensors,
              OrbaxOptions options)
      : staged_(staged), step_(std::move(step)), tensors_(tensors), options_(std::move(options)) {
    size_t tiles = 0;
    for (const OutputTensor& tensor : tensors_) {
      arrays_.push_back({Grid(tensor.shape, chunk_shape(tensor)), tiles});
      tiles += Grid(tensor.shape, tensor.tile).size();
    }
  }

  void write(const Tile& tile, const std::byte* data, Buffer& spare) override {
    const Grid& grid = arrays_[tile.output].chunks;
    const int64_t element_size = size_of(tensors_[tile.output].dtype);
    const int64_t bytes = element_count(grid.cell()) * element_size;
    const std::vector<int64_t> chunks = grid.cells_touching(tile.box);
    const bool at_edge = grid.box(chunks.back()).size != grid.cell();
    const int64_t padded_bytes = at_edge ? bytes : 0;
    const auto frame_bytes =
        static_cast<int64_t>(options_.compress ? ZSTD_compressBound(bytes) : 0);
    std::byte* room = spare.reserve(std::ssize(chunks) * (padded_bytes + frame_bytes));
    std::array<uint32_t, kMaxChunksInTile> crcs{};
    Spans spans;
    for (size_t i = 0; i < chunks.size(); ++i, room += padded_bytes + frame_bytes) {
      const View part = View::packed(data, tile.box).part(grid.box(chunks[i]), element_size);
      if (at_edge) {
        std::memset(room, 0, bytes);
        copy_into(part, room, {part.box.start, grid.cell()}, element_size);
      }
      const std::byte* chunk = at_edge ? room : part.data;
      if (options_.compress) {
        spans.emplace_back(room + padded_bytes, compress(chunk, bytes, room + padded_bytes));
      } else {
        crcs.at(i) = spans.emplace_back(chunk, bytes).crc;
        spans.emplace_back(&crcs.at(i), sizeof(uint32_t));
      }
    }
    staged_.append(tile.number, step_ / options_.item / "d/data", spans);
  }

  void finish() override {
    std::map<std::string, size_t> in_key_order;
    std::vector<std::vector<OcdbtWriter::Range>> ranges;
    for (size_t i = 0; i < tensors_.size(); ++i) {
      in_key_order[tensors_[i].name + "/"] = i;
      ranges.push_back(locate_chunks(i));
    }
    const Path step = staged_.path() / step_;
    OcdbtWriter index(step / options_.item, data_files_);
    for (const auto& [prefix, i] : in_key_order) {
      const Grid& grid = arrays_[i].chunks;
      std::map<std::string, OcdbtWriter::Range> chunks;
      for (int64_t chunk = 0; chunk < grid.size(); ++chunk) {
        chunks[ZarrMetadata().key(grid.position(chunk))] = ranges[i][chunk];
      }
      for (const auto& [key, range] : chunks) index.add(prefix + key, range);
      index.add_inline(prefix + zarr_metadata_key(true),
                       format_zarr_metadata(tensors_[i], grid.cell(), options_.compress));
    }
    index.finish();
    write_orbax_metadata(step, tensors_, options_);
  }

 private:
  struct Array {
    Grid chunks;
    size_t first_tile = 0;
  };

  std::vector<OcdbtWriter::Range> locate_chunks(size_t tensor) {
    const Array& array = arrays_[tensor];
    const Grid tiles(tensors_[tensor].shape, tensors_[tensor].tile);
    std::vector<OcdbtWriter::Range> ranges(array.chunks.size());
    for (int64_t tile = 0; tile < tiles.size(); ++tile) {
      const Piece& piece = staged_.piece(array.first_tile + tile).value();
      const auto [file, is_new] = file_numbers_.try_emplace(piece.file, data_files_.size());
      if (is_new) data_files_.push_back(Path(piece.file).lexically_relative(step_ / options_.item));
      int64_t offset = piece.offset;
      size_t span = 0;
      for (const int64_t chunk : array.chunks.cells_touching(tiles.box(tile))) {
        int64_t length = piece.lengths.at(span++);
        if (!options_.compress) length += piece.lengths.at(span++);
        ranges[chunk] = {file->second, offset, length};
        offset += length;
      }
    }
    return ranges;
  }

  StagedOutput& staged_;
  Path step_;
  const std::vector<OutputTensor>& tensors_;
  OrbaxOptions options_;
  std::vector<Array> arrays_;
  Strings data_files_;
  std::map<std::string, size_t> file_numbers_;
};

}  // namespace

std::unique_ptr<TensorWriter> write_orbax_step(StagedOutput& staged, const Path& step,
                                               const std::vector<OutputTensor>& tensors,
                                               const OrbaxOptions& options) {
  return std::make_unique<OrbaxWriter>(staged, step, tensors, options);
}

}  // namespace tensorferry
