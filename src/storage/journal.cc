#include "storage/journal.h"

#include <algorithm>

#include "base/units.h"
#include "kernels/crc32c.h"

namespace tensorferry {

Journal::Journal(const Path& path) : file_(File::update(path)), end_(file_.size()) {}

void Journal::add(const Piece& piece) {
  // The break comes first, since the last line may be torn.
  const std::string line = "\n" + piece.format();
  const std::lock_guard lock(mutex_);
  file_.write(end_, line.data(), std::ssize(line));
  end_ += std::ssize(line);
}

std::vector<Piece> read_journal(const Path& path) {
  std::vector<Piece> pieces;
  for (const std::string& line : split(read_file(path), '\n')) {
    if (std::optional<Piece> piece = Piece::parse(line)) pieces.push_back(*std::move(piece));
  }
  return pieces;
}

bool is_stored(const Piece& piece, const Path& file, bool reads) {
  const int64_t size = piece.size();
  if (piece.offset < 0 || !is_file(file) || size_of_file(file) < piece.offset + size) return false;
  if (!reads) return true;
  const File stored = File::open(file);
  std::string block(std::min(size, 256 * kKiB), '\0');
  uint32_t crc = 0;
  for (int64_t done = 0; done < size; done += std::ssize(block)) {
    const int64_t bytes = std::min(std::ssize(block), size - done);
    stored.read(piece.offset + done, block.data(), bytes);
    crc = crc32c(block.data(), bytes, crc);
  }
  // An NFS client writes whole pages if it has them, with the stale bytes of another part in them.
  stored.drop_cache(piece.offset, size);
  return crc == piece.crc;
}

}  // namespace tensorferry
