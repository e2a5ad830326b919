#pragma once

#include <tensorferry/resources.h>

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "base/notes.h"
#include "storage/file.h"
#include "storage/lent_space.h"
#include "storage/piece.h"

namespace tensorferry {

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
  // A record of the source's files, which is kept with the pieces. Its digest changes if a file is
  // so much as touched, which the fingerprint need not.
  std::string sources;
  std::string sources_digest;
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
  // Whether an unfinished run with another fingerprint was here.
  bool met_other_plan() const { return met_other_plan_; }
  // Whether the source was touched since some of the pieces were made. They must then be written
  // again, which costs nothing for those that come out the same.
  bool is_in_doubt() const { return is_in_doubt_; }
  // Some of the records that earlier runs left, where they differ from this run's.
  const Strings& earlier_sources() const { return earlier_sources_; }
  // Refuses a disk that is too full for the whole output. Returns what that leaves for scratch.
  virtual int64_t require_room(int64_t output_bytes) const = 0;
  virtual Path scratch_folder() const = 0;

  // Memory in which writes may wait, to return sooner.
  virtual void allow_buffering(int64_t /*bytes*/) {}
  // Before any piece is written to the file.
  virtual void declare(const std::string& file, int64_t bytes) = 0;
  // Once the files are declared, whether `lend` may be called for pieces that are not written yet.
  virtual bool lends_space() const { return false; }
  virtual LentSpace lend(size_t /*piece*/, const std::string& /*file*/, int64_t /*offset*/) {
    return {};
  }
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

  // Whether the piece of that number has these very bytes.
  bool holds(const Piece& piece) const;
  std::string record_name() const;
  // To be told of the files in each fingerprint's folder. `read` is called for some of the records.
  void meet(const Path& file, const std::function<std::string()>& read);
  void meet_records_in(const Path& local_staging);

  Staging staging_;
  std::vector<std::optional<Piece>> pieces_;
  bool was_committed_ = false;
  bool is_spent_ = false;  // Committed or discarded.
  int64_t known_parts_ = 0;
  bool met_other_plan_ = false;

 private:
  bool is_in_doubt_ = false;
  Strings earlier_sources_;
};

// Refuses a destination that exists (unless `force`), or that would overwrite or lie in one of
// `sources`.
void check_destination(const Path& destination, const std::vector<Path>& sources, bool force);

// Where the output is built.
Path staging_folder(const Path& destination);

// Bytes free on the disk that `path` will be created on. INT64_MAX where there is no limit.
int64_t free_space(const Path& path);

// The same, in `scratch_folder()`.
int64_t free_scratch_space();
// Refuses a `scratch_folder()` that has less free.
void require_scratch_room(int64_t bytes);

// Whether the output is built in its own files, with its scratch on the same disk.
bool is_staged_in_place(const Path& destination);
// Whether such an output would lend space. Parts do not, since other hosts may cache their files.
bool would_lend_space(WorkShare::Role role, int64_t declared_files);

// `declared_files` are those that are not appended to. Refuses a bucket that cannot stage.
StagingCost staging_cost(const Path& destination, WorkShare::Role role, int64_t pieces,
                         int64_t bytes, int64_t declared_files);

// Replaces one file, locally or in a bucket, with what `create` makes at the local path it gets.
void publish_file(const Path& destination, const std::function<void(const Path&)>& create);
// Creates one, whole, unless it exists. Of processes that try at once, one gets true.
bool publish_if_absent(const Path& destination, std::string_view content);

}  // namespace tensorferry
