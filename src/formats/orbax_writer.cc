#include "formats/orbax_writer.h"

#include <zstd.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <new>

#include "base/error.h"
#include "base/units.h"
#include "formats/ocdbt_writer.h"
#include "formats/orbax_metadata_writer.h"
#include "formats/zarr_metadata.h"
#include "kernels/crc32c.h"
#include "kernels/strided_copy.h"
#include "storage/output_files.h"

namespace tensorferry {
namespace {

constexpr int64_t kDataFileBytes = 2 * kGiB;

// MaxText mostly shards axis 0, and a host reads whole chunks. Where a tile spans that axis, it is
// cut, so that each host does not have to read the whole tensor.
Shape chunk_shape(const OutputTensor& tensor) {
  Shape chunk = tensor.tile;
  if (chunk.empty() || chunk[0] != tensor.shape[0]) return chunk;
  const int64_t tile_bytes = element_count(chunk) * size_of(tensor.dtype);
  int64_t pieces = std::clamp<int64_t>(tile_bytes / kMiB, 1, 4);
  while (chunk[0] % pieces != 0) --pieces;
  chunk[0] /= pieces;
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

class OrbaxWriter : public TensorWriter {
 public:
  OrbaxWriter(Path step, const std::vector<OutputTensor>& tensors, OrbaxOptions options)
      : step_(std::move(step)), tensors_(tensors), options_(std::move(options)) {
    for (const OutputTensor& tensor : tensors_) {
      const Grid grid(tensor.shape, chunk_shape(tensor));
      arrays_.push_back({grid, std::vector<OcdbtWriter::Range>(grid.size())});
    }
  }

  void write(size_t tensor, const Box& box, const std::byte* data, Buffer& spare) override {
    Array& array = arrays_[tensor];
    const int64_t element_size = size_of(tensors_[tensor].dtype);
    const int64_t bytes = element_count(array.grid.cell()) * element_size;
    Lane lane = take_lane();
    const int64_t start = lane.end;
    for (const int64_t chunk : array.grid.cells_touching(box)) {
      const View part = View::packed(data, box).part(array.grid.box(chunk), element_size);
      const bool at_edge = part.box.size != array.grid.cell();
      const int64_t padded_bytes = at_edge ? bytes : 0;
      const auto frame_bytes =
          static_cast<int64_t>(options_.compress ? ZSTD_compressBound(bytes) : 0);
      std::byte* padded = spare.reserve(padded_bytes + frame_bytes);
      if (at_edge) {
        std::memset(padded, 0, bytes);
        copy_into(part, padded, {part.box.start, array.grid.cell()}, element_size);
      }
      array.chunks[chunk] = store(lane, at_edge ? padded : part.data, bytes, padded + padded_bytes);
    }
    files_.written(*lane.file, start, lane.end - start);
    const std::lock_guard lock(mutex_);
    if (lane.end < kDataFileBytes) idle_lanes_.push_back(lane);
  }

  void finish() override {
    std::map<std::string, size_t> in_key_order;
    for (size_t i = 0; i < tensors_.size(); ++i) in_key_order[tensors_[i].name + "/"] = i;
    OcdbtWriter index(step_ / options_.item, data_files_);
    for (const auto& [prefix, i] : in_key_order) {
      const Array& array = arrays_[i];
      std::map<std::string, OcdbtWriter::Range> chunks;
      for (int64_t chunk = 0; chunk < array.grid.size(); ++chunk) {
        chunks[ZarrMetadata().key(array.grid.position(chunk))] = array.chunks[chunk];
      }
      for (const auto& [key, range] : chunks) index.add(prefix + key, range);
      index.add_inline(prefix + zarr_metadata_key(true),
                       format_zarr_metadata(tensors_[i], array.grid.cell(), options_.compress));
    }
    files_.flush();
    index.finish();
    write_orbax_metadata(step_, tensors_, options_);
  }

 private:
  struct Array {
    Grid grid;
    std::vector<OcdbtWriter::Range> chunks;
  };

  // A data file and its end. Each writer at work has one to itself, since the kernel lets only
  // one thread write to a file at a time.
  struct Lane {
    const File* file = nullptr;
    size_t number = 0;
    int64_t end = 0;
  };

  Lane take_lane() {
    const std::lock_guard lock(mutex_);
    if (idle_lanes_.empty()) {
      data_files_.push_back(fmt::format("d/data-{:05}", data_files_.size()));
      return {&files_.create(step_ / options_.item / data_files_.back()), data_files_.size() - 1,
              0};
    }
    const Lane lane = idle_lanes_.back();
    idle_lanes_.pop_back();
    return lane;
  }

  OcdbtWriter::Range store(Lane& lane, const std::byte* data, int64_t bytes,
                           std::byte* frame) const {
    const int64_t length = options_.compress ? compress(data, bytes, frame) : bytes + kCrcBytes;
    const OcdbtWriter::Range range{lane.number, lane.end, length};
    if (options_.compress) {
      lane.file->write(range.offset, frame, length);
    } else {
      const uint32_t crc = crc32c(data, bytes);
      lane.file->write(range.offset, data, bytes);
      lane.file->write(range.offset + bytes, &crc, kCrcBytes);
    }
    lane.end += length;
    return range;
  }

  Path step_;
  std::vector<OutputTensor> tensors_;
  OrbaxOptions options_;
  std::vector<Array> arrays_;
  OutputFiles files_;
  std::mutex mutex_;
  Strings data_files_;
  std::vector<Lane> idle_lanes_;
};

}  // namespace

std::unique_ptr<TensorWriter> write_orbax_step(const Path& step,
                                               const std::vector<OutputTensor>& tensors,
                                               const OrbaxOptions& options) {
  return std::make_unique<OrbaxWriter>(step, tensors, options);
}

}  // namespace tensorferry
