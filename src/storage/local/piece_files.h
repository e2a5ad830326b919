#pragma once

#include <array>
#include <mutex>
#include <optional>

#include "storage/file.h"
#include "storage/piece.h"

namespace tensorferry {

// Pieces on a mount. They are gathered in files that one process writes once, from front to back,
// under names that no other can choose. A file's receipts are stored after it is closed, since only
// then is it there.
class PieceFiles {
 public:
  struct Stored {
    Piece piece;
    std::string id;  // Of the file that holds it.
    int64_t position = 0;

    // Whether that file is itself to be the piece's file in the output.
    bool is_in_place() const { return piece.file.ends_with(id); }
  };

  explicit PieceFiles(Path folder) : folder_(std::move(folder)) {}

  Path file_of(const std::string& id) const { return folder_ / "gathered" / id; }
  // What the closed files of all runs hold.
  std::vector<Stored> list() const;
  void forget(const std::string& id) const;

  // Safe on any thread. An unplaced piece gets a place in a file whose name starts as its own does.
  Stored add(Piece piece, const Spans& spans);
  // Stores all that was added.
  void close();
  // Gives up all that was added.
  void discard();

 private:
  struct Open {
    File file;
    std::string id;
    std::string stem;  // Empty if its pieces are placed.
    std::string receipts;
    int64_t end = 0;
  };
  struct Slot {
    std::mutex mutex;
    std::optional<Open> open;
    Strings closed;
  };

  Path receipts_of(const std::string& id) const { return folder_ / "receipts" / id; }
  Stored add_to(Slot& slot, Piece piece, const Spans& spans) const;
  void close(Slot& slot) const;

  Path folder_;
  // A mount spends memory on each file that is being written.
  std::array<Slot, 16> slots_;
};

}  // namespace tensorferry
