#pragma once

#include "formats/byte_stream.h"
#include "formats/tensor.h"

namespace tensorferry {

// Computes the elements of a table that has one chunk, in any order.
class ChunkDecoder {
 public:
  // One thread's open files.
  class Cursor {
   public:
    virtual ~Cursor() = default;
    virtual void read(int64_t first, int64_t count, std::byte* data) = 0;
  };

  virtual ~ChunkDecoder() = default;
  virtual std::unique_ptr<Cursor> open() const = 0;
  // Adds what a cursor reads for these elements.
  virtual void add_extents(int64_t first, int64_t count, std::vector<Extent>& extents) const = 0;
};

// Decodes one chunk from front to back, in runs of whole elements. When the last byte has been
// taken, the chunk's size and checksums have been verified.
class ChunkReader {
 public:
  ChunkReader(const ChunkTable& table, int64_t chunk);

  int64_t chunk() const { return chunk_; }
  int64_t position() const { return position_; }
  int64_t remaining() const { return table_.chunk_bytes() - position_; }
  void read(std::byte* data, int64_t bytes);
  void skip(int64_t bytes);
  // The checksum comes last, so a chunk is decoded to its end even if that is not wanted.
  void finish() { skip(remaining()); }

 private:
  std::string label() const;
  StreamPtr open(bool single_read) const;

  const ChunkTable& table_;
  int64_t chunk_;
  StreamPtr stream_;
  std::unique_ptr<ChunkDecoder::Cursor> cursor_;
  int64_t position_ = 0;
};

// The memory that a reader holds between two reads.
int64_t reader_bytes(const ChunkTable& table);

// Decodes a whole chunk, and keeps `part` of it in C order.
void decode_chunk_part(const ChunkTable& table, int64_t chunk, const Box& part, std::byte* data);

// Reads `part` of an uncompressed chunk by ranges, into C order. No checksum is verified.
void read_chunk_ranges(const ChunkTable& table, int64_t chunk, const Box& part, std::byte* data);

// Adds the stored bytes that are needed for `part` of a chunk.
void add_extents_of(const ChunkTable& table, int64_t chunk, const Box& part,
                    std::vector<Extent>& extents);

}  // namespace tensorferry
