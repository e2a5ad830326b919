#include "formats/chunk_reader.h"

#include <algorithm>
#include <cstring>
#include <functional>

#include "base/error.h"
#include "base/units.h"
#include "kernels/crc32c.h"

namespace tensorferry {
namespace {

void fill(const ChunkTable& table, std::byte* data, int64_t bytes) {
  if (bytes == 0) return;
  std::memcpy(data, table.fill.data(), table.element_size);
  for (int64_t done = table.element_size; done < bytes; done *= 2)
    std::memcpy(data + done, data, std::min(done, bytes - done));
}

void to_native(const Encoding& encoding, std::byte* data, int64_t bytes) {
  for (int64_t at = 0; encoding.swap_bytes > 1 && at < bytes; at += encoding.swap_bytes) {
    std::reverse(data + at, data + at + encoding.swap_bytes);
  }
  const int spare_bits = 8 - encoding.signed_bits;
  for (int64_t at = 0; encoding.signed_bits > 0 && at < bytes; ++at) {
    data[at] = static_cast<std::byte>(static_cast<int8_t>(data[at] << spare_bits) >> spare_bits);
  }
}

class PlainCursor : public ChunkDecoder::Cursor {
 public:
  PlainCursor(const Extent& extent, int64_t element_size)
      : reader_(extent), element_size_(element_size) {}

  void read(int64_t first, int64_t count, std::byte* data) override {
    reader_.read(first * element_size_, data, count * element_size_);
  }

 private:
  ExtentReader reader_;
  int64_t element_size_;
};

// Gives the first element and the length of each.
void for_each_run(const Box& part, const Box& cell,
                  const std::function<void(int64_t, int64_t)>& visit) {
  const Shape strides = c_strides(cell.size);
  const int64_t run = run_length(part.size, cell.size);
  Box run_starts = part;
  for (size_t axis = 0; axis < part.rank(); ++axis) {
    if (strides[axis] < run) run_starts.size[axis] = 1;
  }
  Shape index = part.start;
  for (int64_t done = 0, count = part.count(); done < count; done += run) {
    visit(offset_in(cell, strides, index), run);
    advance(index, run_starts);
  }
}

}  // namespace

ChunkReader::ChunkReader(const ChunkTable& table, int64_t chunk) : table_(table), chunk_(chunk) {}

std::string ChunkReader::label() const {
  return fmt::format("chunk {} of {} in {}",
                     format_shape(table_.from_stored(table_.grid.position(chunk_))), table_.name,
                     table_.chunks[chunk_].blob->path.string());
}

StreamPtr ChunkReader::open(bool single_read) const {
  const Extent& extent = table_.chunks[chunk_];
  const Encoding& encoding = table_.encoding;
  StreamPtr stream = stream_extent(extent);
  if (encoding.crc) stream = stream_checked(std::move(stream), extent.length - kCrcBytes, label());
  if (encoding.compression == Compression::kZstd) {
    stream = stream_zstd(std::move(stream), single_read && !encoding.inner_crc, label());
  } else if (encoding.compression == Compression::kDeflate) {
    stream = stream_deflate(std::move(stream), label());
  }
  if (encoding.inner_crc) stream = stream_checked(std::move(stream), table_.chunk_bytes(), label());
  return stream;
}

void ChunkReader::read(std::byte* data, int64_t bytes) {
  position_ += bytes;
  if (!table_.chunks[chunk_]) return fill(table_, data, bytes);
  if (table_.decoder) {
    if (!cursor_) cursor_ = table_.decoder->open();
    const int64_t size = table_.element_size;
    return cursor_->read((position_ - bytes) / size, bytes / size, data);
  }
  if (!stream_) stream_ = open(remaining() == 0);
  std::byte extra{};
  if (stream_->read(data, bytes) != bytes || (remaining() == 0 && stream_->read(&extra, 1) != 0)) {
    fail_damaged("{} does not decode to the {} bytes of its shape", label(), table_.chunk_bytes());
  }
  to_native(table_.encoding, data, bytes);
}

void ChunkReader::skip(int64_t bytes) {
  if (!table_.chunks[chunk_]) {
    position_ += bytes;
    return;
  }
  std::vector<std::byte> dropped(std::min(bytes, 256 * kKiB));
  for (; bytes > 0; bytes -= std::ssize(dropped)) {
    read(dropped.data(), std::min<int64_t>(bytes, std::ssize(dropped)));
  }
}

int64_t reader_bytes(const ChunkTable& table) {
  const int64_t ahead = table.is_remote() ? kMiB : 0;
  if (table.encoding.compression == Compression::kZstd)
    return ahead + zstd_stream_bytes(table.encoding.level, table.chunk_bytes());
  // Deflate and dequantization need less than this, and plain bytes nothing.
  const bool is_plain = table.encoding.compression == Compression::kNone && !table.decoder;
  return ahead + (is_plain ? kKiB : kMiB);
}

void decode_chunk_part(const ChunkTable& table, int64_t chunk, const Box& part, std::byte* data) {
  ChunkReader reader(table, chunk);
  for_each_run(part, table.full_cell(chunk), [&](int64_t first, int64_t count) {
    reader.skip(first * table.element_size - reader.position());
    reader.read(data, count * table.element_size);
    data += count * table.element_size;
  });
  reader.finish();
}

void read_chunk_ranges(const ChunkTable& table, int64_t chunk, const Box& part, std::byte* data) {
  const int64_t bytes = part.count() * table.element_size;
  if (!table.chunks[chunk]) return fill(table, data, bytes);

  const std::unique_ptr<ChunkDecoder::Cursor> cursor =
      table.decoder ? table.decoder->open()
                    : std::make_unique<PlainCursor>(table.chunks[chunk], table.element_size);
  std::byte* next = data;
  for_each_run(part, table.full_cell(chunk), [&](int64_t first, int64_t count) {
    cursor->read(first, count, next);
    next += count * table.element_size;
  });
  to_native(table.encoding, data, bytes);
}

void add_extents_of(const ChunkTable& table, int64_t chunk, const Box& part,
                    std::vector<Extent>& extents) {
  const Extent& stored = table.chunks[chunk];
  if (!stored) return;
  if (table.encoding.is_read_whole()) return extents.push_back(stored);
  for_each_run(part, table.full_cell(chunk), [&](int64_t first, int64_t count) {
    if (table.decoder) return table.decoder->add_extents(first, count, extents);
    extents.push_back(stored.part(first * table.element_size, count * table.element_size));
  });
}

}  // namespace tensorferry
