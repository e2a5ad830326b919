#pragma once

#include <mutex>
#include <vector>

#include "storage/file.h"
#include "storage/piece.h"

namespace tensorferry {

// A list of the pieces that were written, one a line. Nothing is flushed on the way, so after a
// power cut it may list bytes that never reached the disk: check them with `is_stored`.
class Journal {
 public:
  // Goes on after what the file holds already.
  explicit Journal(const Path& path);

  bool try_lock() const { return file_.try_lock(/*is_shared=*/false) != File::Lock::kBusy; }
  // Safe on any thread.
  void add(const Piece& piece);

 private:
  File file_;
  std::mutex mutex_;
  int64_t end_;
};

std::vector<Piece> read_journal(const Path& path);

// Whether the file is long enough and, if `reads`, has bytes of the piece's CRC.
bool is_stored(const Piece& piece, const Path& file, bool reads);

}  // namespace tensorferry
