#include "storage/local/piece_files.h"

#include "base/threads.h"
#include "base/units.h"
#include "storage/holder.h"
#include "storage/local/journal.h"
#include "storage/local/local_folder.h"

namespace tensorferry {
namespace {

// An interruption loses the files that are open.
constexpr int64_t kGatheredBytes = 256 * kMiB;
constexpr int kReceiptReaders = 16;

}  // namespace

std::vector<PieceFiles::Stored> PieceFiles::list() const {
  const Path folder = receipts_of("").parent_path();
  const Strings ids = is_folder(folder) ? list_folder(folder) : Strings();
  std::vector<Stored> all;
  std::mutex mutex;
  parallel_for(kReceiptReaders, std::ssize(ids), [&](int64_t i, int) {
    const std::vector<Piece> pieces = read_journal(receipts_of(ids[i]));
    const std::lock_guard lock(mutex);
    int64_t end = 0;
    for (const Piece& piece : pieces) {
      all.push_back({piece, ids[i], end});
      end += piece.size();
    }
  });
  return all;
}

void PieceFiles::forget(const std::string& id) const {
  remove_tree(receipts_of(id));
  remove_tree(file_of(id));
}

PieceFiles::Stored PieceFiles::add(Piece piece, const Spans& spans) {
  for (Slot& slot : slots_) {
    if (const std::unique_lock lock(slot.mutex, std::try_to_lock); lock)
      return add_to(slot, std::move(piece), spans);
  }
  Slot& slot = slots_[piece.number % slots_.size()];
  const std::lock_guard lock(slot.mutex);
  return add_to(slot, std::move(piece), spans);
}

PieceFiles::Stored PieceFiles::add_to(Slot& slot, Piece piece, const Spans& spans) const {
  const std::string stem = piece.offset == Piece::kUnplaced ? piece.file : "";
  if (slot.open && (slot.open->stem != stem || slot.open->end >= kGatheredBytes)) close(slot);
  if (!slot.open) {
    const std::string id = unique_name();
    slot.open.emplace(Open{File::create(file_of(id)), id, stem});
  }
  Open& open = *slot.open;
  const int64_t position = open.end;
  try {
    for (const Span& span : spans) {
      open.file.write(open.end, span.bytes.data(), std::ssize(span.bytes));
      open.end += std::ssize(span.bytes);
    }
  } catch (const std::exception&) {
    slot.open.reset();  // A failed write may have taken earlier ones with it.
    throw;
  }
  if (!stem.empty()) {
    piece.file = stem + "-" + open.id;
    piece.offset = position;
  }
  open.receipts += piece.format() + "\n";
  return {std::move(piece), open.id, position};
}

void PieceFiles::close(Slot& slot) const {
  if (!slot.open) return;
  Open open = *std::move(slot.open);
  slot.open.reset();
  slot.closed.push_back(open.id);
  open.file.flush();
  open.file.close();
  write_file(receipts_of(open.id), open.receipts);
}

void PieceFiles::close() {
  run_threads(static_cast<int>(slots_.size()), [&](int slot) { close(slots_[slot]); });
}

void PieceFiles::discard() {
  for (Slot& slot : slots_) {
    if (slot.open) slot.closed.push_back(slot.open->id);
    slot.open.reset();
    for (const std::string& id : std::exchange(slot.closed, {})) forget(id);
  }
}

}  // namespace tensorferry
