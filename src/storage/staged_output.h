#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "base/notes.h"
#include "storage/file.h"
#include "storage/piece.h"

namespace tensorferry {

// How one process takes part in making an output.
struct WorkShare {
  enum class Role : uint8_t {
    kWhole,   // Writes every piece, and commits.
    kPart,    // Writes its share of the pieces, beside other processes.
    kCommit,  // Commits what the parts wrote.
  };
  Role role = Role::kWhole;
  int64_t part = 0;  // Counts from 0.
  int64_t parts = 1;
};

struct Staging {
  Path destination;
  bool replace = false;
  // Of the source and the plan. Pieces are taken over only from a run with the same one.
  std::string fingerprint;
  size_t pieces = 0;
  WorkShare share;
  // The files by which readers know a whole output. Where nothing can be renamed, they go last, in
  // this order.
  Strings markers;
};

// A file or folder that is built beside its destination and then takes its place, so that it is
// whole or absent. Its large files are made of numbered pieces, which outlive an interruption.
// Files are named relative to the output; where that is one file, its name is empty.
class StagedOutput {
 public:
  // Takes over what earlier runs wrote. Refuses while another run is at work.
  static std::unique_ptr<StagedOutput> open(const Staging& staging, Notes& notes);
  StagedOutput(const StagedOutput&) = delete;
  StagedOutput& operator=(const StagedOutput&) = delete;
  // What holds a piece is kept, unless it was committed or discarded.
  virtual ~StagedOutput() = default;

  // Whether an earlier run did everything but clear up.
  bool was_committed() const { return was_committed_; }
  const std::optional<Piece>& piece(size_t number) const { return pieces_[number]; }
  // Whether a later run would find anything to take over.
  bool keeps_work() const;
  // How many parts the runs so far were told there are.
  int64_t known_parts() const { return known_parts_; }
  // Refuses a disk that is too full for the whole output and this much scratch.
  virtual void require_room(int64_t output_bytes, int64_t scratch_bytes) const = 0;
  virtual Path scratch_folder() const = 0;

  // Memory in which writes may wait, to return sooner.
  virtual void allow_buffering(int64_t /*bytes*/) {}
  // Before any piece is written to the file.
  virtual void declare(const std::string& file, int64_t bytes) = 0;
  // These two are safe on any thread. `append` chooses a file whose name starts with `stem`.
  virtual void write(size_t piece, const std::string& file, int64_t offset, const Spans& spans) = 0;
  virtual void append(size_t piece, const std::string& stem, const Spans& spans) = 0;
  // Ends a part, with its pieces safely stored.
  virtual void leave() = 0;

  // The rest is for when all pieces are there. This comes first, and fixes their places.
  virtual void settle() = 0;
  // What lies before a declared file's first piece.
  virtual void write_head(const std::string& file, std::string_view bytes) = 0;
  // A local path for the output, under which its small files are to be created and flushed.
  virtual Path path() const = 0;
  // An old output stays until the new one is complete.
  virtual void commit() = 0;
  // Gives up this run's pieces, which may be wrong.
  virtual void discard() = 0;

 protected:
  explicit StagedOutput(const Staging& staging) : staging_(staging), pieces_(staging.pieces) {}

  Staging staging_;
  std::vector<std::optional<Piece>> pieces_;
  bool was_committed_ = false;
  bool is_spent_ = false;  // Committed or discarded.
  int64_t known_parts_ = 0;
};

// Refuses a destination that exists (unless `force`), or that would overwrite or lie in one of
// `sources`.
void check_destination(const Path& destination, const std::vector<Path>& sources, bool force);

// Where the output is built.
Path staging_folder(const Path& destination);

// Bytes free on the disk that `path` will be created on. INT64_MAX where there is no limit.
int64_t free_space(const Path& path);

// Replaces one file, locally or in a bucket, with what `create` makes at the local path it gets.
void publish_file(const Path& destination, const std::function<void(const Path&)>& create);

}  // namespace tensorferry
