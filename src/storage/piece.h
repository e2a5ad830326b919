#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tensorferry {

// Bytes to be written, with their CRC-32C.
struct Span {
  Span(const void* start, int64_t size);

  std::string_view bytes;
  uint32_t crc;
};

using Spans = std::vector<Span>;

// The receipt for spans that were written one after the other.
struct Piece {
  static constexpr int64_t kUnplaced = -1;

  static Piece of(size_t number, std::string file, int64_t offset, const Spans& spans);
  // Nothing for text that `format` did not make.
  static std::optional<Piece> parse(std::string_view text);
  // Serves as a line of a journal and as an object's name. This is staging format 1.
  std::string format() const;
  int64_t size() const;

  size_t number = 0;
  std::string file;
  int64_t offset = 0;
  uint32_t crc = 0;
  std::vector<int64_t> lengths;
};

}  // namespace tensorferry
