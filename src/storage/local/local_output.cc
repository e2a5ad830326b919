// Output on a file system. The staging folder holds:
//   lock                       shared by parts, and exclusive for whoever commits
//   committing                 the fingerprint, and the inode of what is being renamed
//   FINGERPRINT/new            the output
//   FINGERPRINT/journal-I-of-N what each run wrote, and done-I-of-N once a part has flushed it
//   FINGERPRINT/sources-DIGEST

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <map>
#include <set>

#include "base/error.h"
#include "base/threads.h"
#include "storage/holder.h"
#include "storage/local/direct_writer.h"
#include "storage/local/journal.h"
#include "storage/local/local_folder.h"
#include "storage/local/mount.h"
#include "storage/local/output_files.h"
#include "storage/location.h"
#include "storage/staging.h"

namespace tensorferry {
namespace {

using Role = WorkShare::Role;

constexpr const char* kLockFile = "lock";
constexpr const char* kTrash = "trash";
constexpr std::string_view kJournal = "journal-";
constexpr std::string_view kDone = "done-";
constexpr std::string_view kProbe = "probe-";
constexpr int kMaxLockAttempts = 20;
// Appended pieces are gathered in files of about this size.
constexpr int64_t kDataFileBytes = 2 * kGiB;

bool rename_with(const Path& from, const Path& to, unsigned flags) {
  return renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), flags) == 0;
}

// All zeros for a path that is absent.
struct stat status_of(const Path& path) {
  struct stat status {};
  if (lstat(path.c_str(), &status) != 0 && errno != ENOENT) fail_system("examine", path, errno);
  return status;
}

class LocalOutput : public StagedOutput {
 public:
  explicit LocalOutput(const Staging& staging)
      : StagedOutput(staging),
        parents_(destination().parent_path()),
        root_(staging_folder(destination())),
        own_(root_ / staging.fingerprint),
        is_lent_(staging.pieces) {}

  ~LocalOutput() override {
    // A file that is open cannot be removed from NFS.
    direct_.reset();
    files_.reset();
    journal_.reset();
    // Other parts may be using it all.
    if (!lock_ || role() == Role::kPart) return;
    try {
      if (is_spent_ || (role() == Role::kWhole && is_loaded_ && !keeps_work())) {
        clear(/*spares_own=*/false);
        remove_tree(root_ / kCommitRecord);
      }
      if (list_folder(root_).size() != 1) return;
      // Unlinked while it is held, or the next run could lock a file that then goes.
      remove_tree(root_ / kLockFile);
      lock_.reset();
      rmdir(root_.c_str());
    } catch (const std::exception&) {
      // The next run at this destination clears up.
    }
  }

  // False if the file system does not suit this way of staging.
  bool begin() {
    if (!take_lock() || !renames_folders()) return false;
    recover_from_commit();
    if (was_committed_) return true;
    if (is_present(destination()) && !staging_.replace) fail_exists(destination());
    meet_records_in(root_);
    if (role() == Role::kWhole) met_other_plan_ |= clear(/*spares_own=*/true);
    if (role() != Role::kCommit) {
      journal_.emplace(journal_file());
      if (!journal_->try_lock()) fail_busy(destination());
      remove_tree(done_file());
      write_once(own_ / record_name(), staging_.sources);
    }
    if (is_folder(own_)) load_pieces();
    is_loaded_ = true;
    return true;
  }

  int64_t require_room(int64_t output_bytes) const override {
    constexpr int64_t kBlockBytes = 512;
    const int64_t free = free_space(destination());
    for (const std::string& name : files_below(path()))
      output_bytes -= status_of(file_path(name)).st_blocks * kBlockBytes;
    require_free(destination(), output_bytes, free);
    return free - std::max<int64_t>(output_bytes, 0);
  }

  Path scratch_folder() const override { return own_; }
  Path path() const override { return own_ / "new"; }

  // Parts share their files with other processes, whose cached pages could then go stale.
  void allow_buffering(int64_t bytes) override {
    if (role() == Role::kWhole && DirectWriter::suits(own_)) direct_.emplace(bytes);
  }

  void declare(const std::string& file, int64_t bytes) override {
    File opened = File::update(file_path(file), /*also_reads=*/true);
    opened.allocate(bytes);
    if (std::ssize(declared_) < most_open_outputs()) {
      declared_[file] = &files_->adopt(std::move(opened));
      return;
    }
    opened.close();
    declared_[file] = nullptr;
    unflushed_.insert(file);
  }

  // A piece that is in doubt is left as it is if it comes out the same. And a commit believes a
  // finished part's list unread, even where its journal was lost.
  bool lends_space() const override {
    return !is_in_doubt() && !has_finished_parts_ &&
           would_lend_space(role(), std::ssize(declared_));
  }

  LentSpace lend(size_t piece, const std::string& file, int64_t offset) override {
    is_lent_[piece] = true;
    return {declared_.at(file), offset};
  }

  void write(size_t piece, const std::string& file, int64_t offset, const Spans& spans) override {
    Piece receipt = Piece::of(piece, file, offset, spans);
    if (holds(receipt)) return;
    if (const File* open = declared_.at(file)) return store(*open, std::move(receipt), spans);
    write_and_close(file, offset, spans);
    keep(std::move(receipt));
  }

  void append(size_t piece, const std::string& stem, const Spans& spans) override {
    Piece receipt = Piece::appended(piece, stem, spans);
    if (holds(receipt)) return;
    Lane lane = take_lane(stem);
    receipt.file = lane.name;
    receipt.offset = lane.end;
    store(*lane.file, std::move(receipt), spans);
    lane.end += pieces_[piece]->size();
    const std::lock_guard lock(mutex_);
    if (lane.end < kDataFileBytes) idle_lanes_[stem].push_back(std::move(lane));
  }

  void leave() override {
    flush_pieces();
    flush_folders(own_);
    // Not the journal, which may also list pieces that were found damaged and written elsewhere.
    const Path list = done_file().string() + ".new";
    remove_tree(list);
    std::string text;
    for (const std::optional<Piece>& piece : pieces_) text += piece ? piece->format() + "\n" : "";
    write_file(list, text);
    if (!rename_with(list, done_file(), 0)) fail_system("create", done_file(), errno);
    File::open(own_).flush();
  }

  // Whatever else lies in the output is from a run that was cut short.
  void settle() override {
    std::set<std::string> used;
    for (const std::optional<Piece>& piece : pieces_) used.insert(piece.value().file);
    for (const std::string& name : files_below(path())) {
      if (used.contains(name) || declared_.contains(name)) continue;
      remove_tree(file_path(name));
      unflushed_.erase(name);
    }
  }

  void write_head(const std::string& file, std::string_view bytes) override {
    if (const File* open = declared_.at(file))
      return open->write(0, bytes.data(), std::ssize(bytes));
    write_and_close(file, 0, {Span(bytes.data(), std::ssize(bytes))});
  }

  void commit() override {
    if (!was_committed_) {
      flush_pieces();
      flush_folders(path());
      remove_tree(root_ / kCommitRecord);
      write_file(root_ / kCommitRecord, commit_record(path()));
      File::open(root_).flush();
      take_place();
    }
    File::open(destination().parent_path()).flush();
    is_spent_ = true;
  }

  void discard() override {
    is_spent_ = role() != Role::kCommit;
    if (role() == Role::kPart) remove_tree(journal_file());
  }

 private:
  // A data file and its end. Each writer at work has one to itself, since the kernel lets only
  // one thread write to a file at a time.
  struct Lane {
    const File* file = nullptr;
    std::string name;
    int64_t end = 0;
  };

  const Path& destination() const { return staging_.destination; }
  Role role() const { return staging_.share.role; }
  Path file_path(const std::string& name) const { return inside(path(), name); }
  Path journal_file() const { return own_ / (std::string(kJournal) + part_name(staging_.share)); }
  Path done_file() const { return own_ / (std::string(kDone) + part_name(staging_.share)); }

  bool take_lock() {
    for (int attempt = 0; attempt < kMaxLockAttempts; ++attempt) {
      File file = File::update(root_ / kLockFile, /*also_reads=*/true);
      const File::Lock outcome = file.try_lock(role() == Role::kPart);
      if (outcome == File::Lock::kBusy) break;
      // The run that held it may just have removed it.
      if (file.inode() != status_of(root_ / kLockFile).st_ino) continue;
      lock_.emplace(std::move(file));
      return outcome == File::Lock::kTaken;
    }
    fail_busy(destination());
  }

  // Found out now, and not after all the work. Some can rename only an empty one.
  bool renames_folders() const {
    const Path probe = root_ / (std::string(kProbe) + unique_name());
    File::create(probe / "old/file").close();
    const int code = rename_with(probe / "old", probe / "new", 0) ? 0 : errno;
    remove_tree(probe);
    if (code != 0 && !means_no_rename(code)) fail_system("rename a folder in", root_, code);
    return code == 0;
  }

  std::string commit_record(const Path& output) const {
    return fmt::format("{} {}\n", staging_.fingerprint, status_of(output).st_ino);
  }

  // An exchange leaves the old output where the new one was, and it must not pass for it.
  void recover_from_commit() {
    if (!is_file(root_ / kCommitRecord)) return;
    const std::string record = read_file(root_ / kCommitRecord);
    const bool is_unrenamed = record == commit_record(path()) || record.empty();
    was_committed_ = !is_unrenamed && record == commit_record(destination());
    if (was_committed_) return;
    if (role() == Role::kPart && is_unrenamed) return;
    if (role() == Role::kPart) {
      fail("a commit at {} was cut short. Run the command with --commit to clear it up.",
           destination().string());
    }
    if (!is_unrenamed) throw_away(root_ / split(record, ' ').at(0).substr(0, 64));
    remove_tree(root_ / kCommitRecord);
  }

  // Renamed first, so that journals never outlive the bytes they list.
  void throw_away(const Path& folder) const {
    if (!is_present(folder) || real_path(folder).parent_path() != real_path(root_)) return;
    remove_tree(root_ / kTrash);
    if (!rename_with(folder, root_ / kTrash, 0)) fail_system("remove", folder, errno);
    remove_tree(root_ / kTrash);
  }

  // Returns whether there was anything.
  bool clear(bool spares_own) const {
    remove_tree(root_ / kTrash);
    bool found = false;
    for (const std::string& name : list_folder(root_)) {
      if (!is_folder(root_ / name) || (spares_own && root_ / name == own_)) continue;
      throw_away(root_ / name);
      found |= !name.starts_with(kProbe);
    }
    return found;
  }

  // Only what a part has flushed is believed unread.
  void load_pieces() {
    std::vector<Piece> listed;
    for (const std::string& name : list_folder(own_)) {
      has_finished_parts_ |= name.starts_with(kDone);
      if (name.starts_with(kJournal)) known_parts_ = std::max(known_parts_, parts_in(name));
      const bool counts = role() == Role::kCommit  ? name.starts_with(kDone) && !contains(name, ".")
                          : role() == Role::kWhole ? name.starts_with(kJournal)
                                                   : own_ / name == journal_file();
      if (!counts) continue;
      const std::vector<Piece> pieces = read_journal(own_ / name);
      listed.insert(listed.end(), pieces.begin(), pieces.end());
    }
    parallel_for(available_cores(), std::ssize(listed), [&](int64_t i, int) {
      const Piece& piece = listed[i];
      if (piece.number >= pieces_.size() ||
          !is_stored(piece, file_path(piece.file), role() != Role::kCommit || is_in_doubt()))
        return;
      const std::lock_guard lock(mutex_);
      pieces_[piece.number] = piece;
      unflushed_.insert(piece.file);
    });
  }

  // Names are claimed by creating them, which holds between hosts too.
  Lane take_lane(const std::string& stem) {
    const std::lock_guard lock(mutex_);
    std::vector<Lane>& idle = idle_lanes_[stem];
    while (idle.empty()) {
      const std::string name = data_file_name(stem, next_lane_++);
      if (std::optional<File> file = File::create_if_absent(file_path(name)))
        return {&files_->adopt(*std::move(file)), name};
    }
    Lane lane = std::move(idle.back());
    idle.pop_back();
    return lane;
  }

  void store(const File& file, Piece piece, const Spans& spans) {
    int64_t end = piece.offset;
    // What waited in lent space is in the cache, and would reach the disk before a direct write.
    const bool is_direct = direct_ && !is_lent_[piece.number];
    for (const Span& span : spans) {
      if (is_direct) {
        direct_->write(file, end, span.bytes);
      } else {
        file.write(end, span.bytes.data(), std::ssize(span.bytes));
      }
      end += std::ssize(span.bytes);
    }
    if (!is_direct) files_->written({&file, piece.offset, end - piece.offset, direct_.has_value()});
    keep(std::move(piece));
  }

  void write_and_close(const std::string& name, int64_t offset, const Spans& spans) const {
    File file = File::update(file_path(name));
    for (const Span& span : spans) {
      file.write(offset, span.bytes.data(), std::ssize(span.bytes));
      offset += std::ssize(span.bytes);
    }
    file.close();
  }

  void keep(Piece piece) {
    if (journal_) journal_->add(piece);
    const size_t number = piece.number;
    pieces_[number] = std::move(piece);
  }

  void flush_pieces() {
    if (direct_) direct_->wait();
    files_->flush();
    for (const std::string& name : unflushed_) File::open(file_path(name)).flush();
  }

  void take_place() const {
    const bool exists = is_present(destination());
    if (exists && !staging_.replace) fail_exists(destination());
    if (rename_with(path(), destination(), exists ? RENAME_EXCHANGE : RENAME_NOREPLACE)) return;
    if (errno == EEXIST) fail_exists(destination());
    if (errno != EINVAL && errno != ENOSYS && errno != EOPNOTSUPP)
      fail_system("rename the output to", destination(), errno);
    // Network file systems lack those flags, and need two steps.
    const Path old = own_ / "old";
    if (exists) remove_tree(old);
    if (exists && !rename_with(destination(), old, 0)) fail_system("replace", destination(), errno);
    if (rename_with(path(), destination(), 0)) return;
    const int code = errno;
    if (exists && !rename_with(old, destination(), 0))
      fail_system("put back the old output, which is kept at", old, errno);
    fail_system("rename the output to", destination(), code);
  }

  CreatedFolders parents_;
  Path root_;
  Path own_;
  std::vector<std::atomic<bool>> is_lent_;  // For each piece.
  std::optional<File> lock_;
  std::optional<Journal> journal_;
  bool is_loaded_ = false;
  bool has_finished_parts_ = false;

  std::optional<OutputFiles> files_{std::in_place};
  std::optional<DirectWriter> direct_;
  std::map<std::string, const File*> declared_;  // Null where too many are open already.
  std::set<std::string> unflushed_;              // Files that are not open, but have pieces.
  std::mutex mutex_;
  std::map<std::string, std::vector<Lane>> idle_lanes_;  // By stem.
  int64_t next_lane_ = 0;
};

}  // namespace

std::unique_ptr<StagedOutput> stage_locally(const Staging& staging) {
  auto output = std::make_unique<LocalOutput>(staging);
  if (!output->begin()) return nullptr;
  return output;
}

}  // namespace tensorferry
