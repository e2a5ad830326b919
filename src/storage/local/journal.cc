#include "storage/local/journal.h"

#include "storage/extent.h"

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
  const uint32_t crc = crc32c_of({Blob::of(file), piece.offset, size});
  // An NFS client writes whole pages if it has them, with the stale bytes of another part in them.
  File::open(file).drop_cache(piece.offset, size);
  return crc == piece.crc;
}

}  // namespace tensorferry
