// Output on a mount that cannot rename a folder, wants files written from front to back, or keeps
// its locks to one host. No file is ever shared or changed, and the markers go last, as in a
// bucket. The staging folder holds:
//   lease-HOLDER-N              of whoever commits
//   committing                  the fingerprint, once the destination is being changed
//   committed                   the same, and the name and version of the last file
//   FINGERPRINT/gathered, FINGERPRINT/receipts   the pieces; see piece_files.h
//   FINGERPRINT/part-I-of-N     a part has started
//   FINGERPRINT/sources-DIGEST
//   RUN/new                     small files, and those that are put together from pieces

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <map>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/threads.h"
#include "kernels/crc32c.h"
#include "storage/holder.h"
#include "storage/local/folder_lease.h"
#include "storage/local/local_folder.h"
#include "storage/local/mount.h"
#include "storage/local/piece_files.h"
#include "storage/staging.h"

namespace tensorferry {
namespace {

using Role = WorkShare::Role;
using Stored = PieceFiles::Stored;

constexpr std::string_view kStartedPart = "part-";
// On a small machine, gcsfuse streams this many files and holds the others on the local disk.
constexpr int kAssemblers = 4;
constexpr int kMovers = 16;

class MountOutput : public StagedOutput {
 public:
  explicit MountOutput(const Staging& staging)
      : StagedOutput(staging),
        parents_(destination().parent_path()),
        root_(staging_folder(destination())),
        own_(root_ / staging.fingerprint),
        run_(root_ / unique_name()),
        files_(own_),
        stored_(staging.pieces) {}

  ~MountOutput() override {
    try {
      files_.close();
      remove_tree(run_);
      const bool is_idle = role() == Role::kWhole && is_loaded_ && !keeps_work() && !is_switching_;
      if (is_idle && lease_->is_held()) remove_tree(own_);
    } catch (const std::exception&) {
      // The next run at this destination clears up.
    }
    lease_.reset();
    rmdir(root_.c_str());
  }

  void begin() {
    if (role() != Role::kPart && !lease_.emplace(root_).acquire()) fail_busy(destination());
    require_file_renames();
    const Strings names = list_folder(root_);
    const auto record = [&](const char* name) {
      return is_one_of(name, names) ? read_file(root_ / name) : "";
    };
    is_switching_ = record(kCommitRecord) == staging_.fingerprint;
    was_committed_ = is_still_in_place(record(kCommittedRecord));
    if (was_committed_) return;
    if (is_present(destination())) require_replaceable();
    meet_records_in(root_);
    for (const std::string& name : names) {
      const Path folder = root_ / name;
      if (role() == Role::kWhole && folder != own_ && folder != run_ && is_folder(folder))
        remove_tree(folder);
    }
    if (is_folder(own_)) load_pieces();
    is_loaded_ = true;
    if (role() != Role::kCommit) write_once(own_ / record_name(), staging_.sources);
    if (role() == Role::kPart)
      write_once(own_ / (std::string(kStartedPart) + part_name(staging_.share)), "");
  }

  int64_t require_room(int64_t output_bytes) const override {
    for (const std::optional<Piece>& piece : pieces_) output_bytes -= piece ? piece->size() : 0;
    require_free(destination(), output_bytes, free_space(destination()));
    return free_scratch_space();
  }

  Path scratch_folder() const override { return tensorferry::scratch_folder(); }
  Path path() const override { return run_ / "new"; }
  void declare(const std::string& file, int64_t /*bytes*/) override { declared_[file]; }

  void write(size_t number, const std::string& file, int64_t offset, const Spans& spans) override {
    store(Piece::of(number, file, offset, spans), spans);
  }

  void append(size_t piece, const std::string& stem, const Spans& spans) override {
    store(Piece::appended(piece, stem, spans), spans);
  }

  void leave() override { files_.close(); }

  void settle() override {
    files_.close();
    for (const Stored& stored : stored_) {
      if (stored.is_in_place()) {
        if (!moves_.contains(stored.piece.file)) moves_[stored.piece.file] = holder_of(stored);
      } else {
        declared_.at(stored.piece.file).pieces.emplace(stored.piece.offset, &stored);
      }
    }
  }

  void write_head(const std::string& file, std::string_view bytes) override {
    declared_.at(file).head = bytes;
  }

  void commit() override {
    if (!was_committed_) {
      parallel_for(kAssemblers, std::ssize(declared_), [&](int64_t i, int) {
        const auto& [name, file] = *std::next(declared_.begin(), i);
        assemble(file, inside(path(), name));
      });
      for (const std::string& name : files_below(path())) moves_[name] = inside(path(), name);
      take_place();
    }
    is_spent_ = true;
    clear_up();
  }

  void discard() override {
    is_spent_ = true;
    files_.discard();
  }

 private:
  struct Declared {
    std::string head;
    std::multimap<int64_t, const Stored*> pieces;  // By offset.
  };

  const Path& destination() const { return staging_.destination; }
  Role role() const { return staging_.share.role; }

  void require_file_renames() const {
    write_file(run_ / "probe", "");
    if (std::rename((run_ / "probe").c_str(), (run_ / "renamed").c_str()) == 0) return;
    if (!means_no_rename(errno)) fail_system("rename a file in", run_, errno);
    throw EnvironmentError(
        fmt::format("{} is on a mount that cannot rename files, so the output could not be put in "
                    "place. {}",
                    destination().string(), Mount::of(destination()).other_place(destination())));
  }

  void require_replaceable() const {
    if (!staging_.replace && !is_switching_) fail_exists(destination());
  }

  bool is_still_in_place(const std::string& record) const {
    const Strings lines = split(record, '\n');
    if (lines.size() != 3 || lines[0] != staging_.fingerprint) return false;
    const Path last = inside(destination(), lines[1]);
    return is_file(last) && apparent_version(last) == lines[2];
  }

  // A commit that was cut short may have moved the file.
  Path holder_of(const Stored& stored) const {
    const Path staged = files_.file_of(stored.id);
    const bool has_moved = is_switching_ && stored.is_in_place() && !is_file(staged);
    return has_moved ? inside(destination(), stored.piece.file) : staged;
  }

  void store(Piece piece, const Spans& spans) {
    if (!holds(piece)) keep(files_.add(std::move(piece), spans));
  }

  void keep(Stored stored) {
    const size_t number = stored.piece.number;
    pieces_[number] = stored.piece;
    stored_[number] = std::move(stored);
  }

  void load_pieces() {
    for (const std::string& name : list_folder(own_)) {
      if (name.starts_with(kStartedPart)) known_parts_ = std::max(known_parts_, parts_in(name));
    }
    std::map<std::string, int64_t> sizes;
    for (const Stored& stored : files_.list()) {
      const auto [size, is_new] = sizes.try_emplace(stored.id);
      if (is_new) size->second = size_of_file(holder_of(stored)).value_or(-1);
      if (stored.piece.number < pieces_.size() &&
          stored.position + stored.piece.size() <= size->second)
        keep(stored);
    }
  }

  // A header is known last, and tiles come in any order, so such a file is written in a second
  // pass.
  void assemble(const Declared& declared, const Path& target) const {
    File file = File::create(target);
    file.write(0, declared.head.data(), std::ssize(declared.head));
    std::string bytes;
    for (const auto& [offset, stored] : declared.pieces) {
      throw_if_interrupted();
      bytes.resize(stored->piece.size());
      File::open(holder_of(*stored)).read(stored->position, bytes.data(), std::ssize(bytes));
      if (crc32c(bytes.data(), std::ssize(bytes)) != stored->piece.crc) {
        files_.forget(stored->id);
        throw EnvironmentError(fmt::format("{} lost bytes that it had taken. Run it again.",
                                           holder_of(*stored).string()));
      }
      file.write(offset, bytes.data(), std::ssize(bytes));
    }
    file.flush();
    file.close();
  }

  // From here until the last marker, the destination is no output to any reader.
  void take_place() {
    const bool exists = is_present(destination());
    if (exists) require_replaceable();
    if (!lease_->is_held()) fail_busy(destination());
    if (!is_switching_) {
      remove_tree(root_ / kCommitRecord);
      write_file(root_ / kCommitRecord, staging_.fingerprint);
      File::open(root_).flush();
      is_switching_ = true;
    }
    if (exists) remove_old();

    std::map<Rank, Strings> rounds;
    for (const auto& [name, from] : moves_) {
      rounds[rank_of(staging_.markers, name)].push_back(name);
      create_folders(inside(destination(), name).parent_path());
    }
    for (const auto& round : rounds) {
      const Strings& names = round.second;
      parallel_for(kMovers, std::ssize(names), [&](int64_t i, int) {
        const Path& from = moves_.at(names[i]);
        const Path to = inside(destination(), names[i]);
        if (from != to && std::rename(from.c_str(), to.c_str()) != 0)
          fail_system("rename the output to", to, errno);
      });
      flush_folders(destination());
    }
    File::open(destination().parent_path()).flush();
    const std::string& last = rounds.rbegin()->second.front();
    remove_tree(root_ / kCommittedRecord);
    write_file(
        root_ / kCommittedRecord,
        join({staging_.fingerprint, last, apparent_version(inside(destination(), last))}, "\n"));
  }

  void remove_old() const {
    if (!is_folder(destination())) {
      // A single file is replaced in one step.
      if (moves_.contains("")) return;
      if (!staging_.replace) fail_exists(destination());
      return remove_tree(destination());
    }
    std::multimap<Rank, Path, std::greater<>> files;
    std::vector<Path> folders = {destination()};
    for (const auto& entry : std::filesystem::recursive_directory_iterator(destination())) {
      const std::string name = entry.path().lexically_relative(destination());
      if (entry.is_directory() && !entry.is_symlink()) {
        folders.push_back(entry.path());
      } else if (!moves_.contains(name) || moves_.at(name) != entry.path()) {
        // Without --force, a run that resumes may replace only what it would write itself.
        if (!staging_.replace && !moves_.contains(name)) fail_exists(destination());
        files.emplace(rank_of(staging_.markers, name), entry.path());
      }
    }
    for (const auto& [rank, file] : files) remove_tree(file);
    // Those that hold files of ours stay.
    for (; !folders.empty(); folders.pop_back()) rmdir(folders.back().c_str());
  }

  // The records go last: they tell the next run that the destination is this plan's.
  void clear_up() const {
    for (const std::string& name : list_folder(root_)) {
      if (!name.starts_with(FolderLease::kPrefix) &&
          !is_one_of(name, {kCommitRecord, kCommittedRecord}))
        remove_tree(root_ / name);
    }
    remove_tree(root_ / kCommitRecord);
    remove_tree(root_ / kCommittedRecord);
  }

  CreatedFolders parents_;
  Path root_;
  Path own_;
  Path run_;
  std::optional<FolderLease> lease_;
  bool is_loaded_ = false;
  bool is_switching_ = false;

  PieceFiles files_;
  std::vector<Stored> stored_;  // Of each piece.
  std::map<std::string, Declared> declared_;
  std::map<std::string, Path> moves_;  // Where each file of the output is now.
};

}  // namespace

std::unique_ptr<StagedOutput> stage_on_mount(const Staging& staging) {
  auto output = std::make_unique<MountOutput>(staging);
  output->begin();
  return output;
}

}  // namespace tensorferry
