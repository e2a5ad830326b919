// Output in a bucket, which has no rename. Every piece is an object, named by its receipt, and the
// files are composed from them. The staging folder holds:
//   lock                        the lease of whoever commits
//   committing                  the fingerprint, once the destination is being changed
//   committed                   the same, and the name and generation of the last file
//   FINGERPRINT/pieces/RECEIPT
//   FINGERPRINT/parts/I-of-N    a part has started
//   FINGERPRINT/sources-DIGEST
//   FINGERPRINT/joins           what is being composed; see join_record.h
//   FINGERPRINT/joined/...      pieces that are already joined
//   RUN/...                     small files

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/shape.h"
#include "base/threads.h"
#include "storage/gcs/bucket_files.h"
#include "storage/gcs/bucket_rules.h"
#include "storage/gcs/join_record.h"
#include "storage/gcs/lease.h"
#include "storage/gcs/uploads.h"
#include "storage/local/local_folder.h"
#include "storage/staging.h"

namespace tensorferry {
namespace {

constexpr const char* kJoinsRecord = "joins";
constexpr int kSmallFileUploaders = 8;

class BucketOutput : public StagedOutput {
 public:
  explicit BucketOutput(const Staging& staging)
      : StagedOutput(staging),
        root_(staging_folder(staging.destination)),
        own_(root_ / staging.fingerprint),
        run_(root_ / unique_name()),
        lease_(root_ / "lock"),
        local_(tensorferry::scratch_folder()) {}

  void begin() {
    const WorkShare::Role role = staging_.share.role;
    require_ordinary_bucket(staging_.destination);
    if (role != WorkShare::Role::kPart && !lease_.acquire()) fail_busy(staging_.destination);
    const Parts staged = list_objects(root_, true).objects;
    const BucketObject* joins = nullptr;
    bool has_record = false;
    for (const BucketObject& object : staged) {
      const Path url = object.url;
      if (url.parent_path() == own_ / "pieces") take_piece(object);
      if (url.parent_path() == own_ / "parts")
        known_parts_ = std::max(known_parts_, parts_in(url.filename()));
      if (url == root_ / kCommitRecord) is_switching_ = read_text(object) == staging_.fingerprint;
      if (url == root_ / kCommittedRecord) was_committed_ = is_still_in_place(read_text(object));
      if (url == own_ / kJoinsRecord) joins = &object;
      has_record |= url == own_ / record_name();
      meet(url, [&] { return read_text(object, kMaxMetadataBytes); });
      met_other_plan_ |=
          url.parent_path().filename() == "pieces" && url.parent_path() != own_ / "pieces";
    }
    if (was_committed_) return;
    Parts old;
    if (is_present(staging_.destination)) {
      require_replaceable();
      old = objects_at_destination();
      for (const BucketObject& object : old) require_removable(object);
    }
    if (joins != nullptr) {
      const std::string record = read_text(*joins, kMaxMetadataBytes);
      take_joins(find_joins(record, staged));
      if (is_switching_) take_joins(find_joins(record, old));
    }
    if (role == WorkShare::Role::kPart)
      require_removable(upload_text(own_ / "parts" / part_name(staging_.share), "\n"));
    if (role != WorkShare::Role::kCommit && !has_record)
      replace_text(own_ / record_name(), staging_.sources, "0");
  }

  int64_t require_room(int64_t /*output_bytes*/) const override { return free_scratch_space(); }

  Path scratch_folder() const override { return local_.path(); }
  Path path() const override { return local_.path() / "new"; }
  void allow_buffering(int64_t bytes) override { uploads_.allow(bytes); }
  void declare(const std::string& /*file*/, int64_t /*bytes*/) override {}

  void write(size_t number, const std::string& file, int64_t offset, const Spans& spans) override {
    store(Piece::of(number, file, offset, spans), spans);
  }

  void append(size_t piece, const std::string& stem, const Spans& spans) override {
    store(Piece::appended(piece, stem, spans), spans);
  }

  void leave() override { uploads_.wait(); }

  void settle() override {
    uploads_.wait();
    std::map<std::string, std::map<int64_t, BucketObject>> placed;
    int64_t appended = 0;
    int64_t end = 0;
    std::string stem;
    for (std::optional<Piece>& entry : pieces_) {
      Piece& piece = entry.value();
      BucketObject object{url_of(piece), piece.size(), "", piece.crc};
      object.mark = piece.format();
      // A data file takes one compose, so nothing is made on the way to it.
      if (piece.offset == Piece::kUnplaced) {
        if (std::exchange(stem, piece.file) != piece.file) appended = 0;
        if (appended % kMaxComposedObjects == 0) end = 0;
        piece.file = data_file_name(piece.file, appended++ / kMaxComposedObjects);
        piece.offset = std::exchange(end, end + piece.size());
      }
      placed[piece.file].emplace(piece.offset, std::move(object));
    }
    for (auto& [file, objects] : placed) {
      for (auto& [offset, object] : objects) files_[file].push_back(std::move(object));
    }
  }

  void write_head(const std::string& file, std::string_view bytes) override {
    heads_[file] = local_.path() / fmt::format("head-{}", heads_.size());
    write_file(heads_[file], bytes);
  }

  void commit() override {
    if (!was_committed_) {
      stage_small_files();
      std::map<std::string, Composite> files = plan_files();
      std::vector<const Composite*> all;
      for (const auto& [name, file] : files) all.push_back(&file);
      require_lease();
      upload_text(own_ / kJoinsRecord, format_joins(all, own_ / "pieces"));
      for (auto& [name, file] : files) pass_over_joined(file);
      compose_parts_of(all);
      take_place(files);
    }
    clear_up();
  }

  void discard() override {
    is_spent_ = true;
    uploads_.wait();
    delete_objects(written_);
  }

 private:
  std::string url_of(const Piece& piece) const { return own_ / "pieces" / piece.format(); }
  std::string final_url(const std::string& file) const {
    return inside(staging_.destination, file);
  }

  void store(const Piece& piece, const Spans& spans) {
    lease_.require_renewed();
    if (holds(piece)) return;
    uploads_.start(url_of(piece), spans, piece, [this, piece](BucketObject object) {
      pieces_[piece.number] = piece;
      written_.push_back(std::move(object));
    });
  }

  // Where the listing has no CRC, the upload was checked and the compose will be.
  void take_piece(const BucketObject& object) {
    const std::optional<Piece> piece = Piece::parse(Path(object.url).filename().string());
    if (piece && piece->number < pieces_.size() && piece->size() == object.size &&
        piece->crc == object.crc.value_or(piece->crc)) {
      pieces_[piece->number] = piece;
    }
  }

  void take_joins(const std::vector<Joined>& joins) {
    for (const Joined& join : joins) {
      // A marker must go last again, unless it is the only copy of its pieces.
      if (join.receipts.empty() && rank_of(staging_.markers, join.object.url).first > 0) continue;
      joined_[join.object.url] = join.object;
      for (const std::string& receipt : join.receipts) {
        const std::optional<Piece> piece = Piece::parse(receipt);
        if (piece && piece->number < pieces_.size()) pieces_[piece->number] = piece;
      }
    }
  }

  void pass_over_joined(Composite& file) const {
    const auto found = joined_.find(file.object.url);
    if (found != joined_.end() && found->second.mark == file.object.mark) file = {found->second};
    for (Composite& part : file.parts) pass_over_joined(part);
  }

  std::map<std::string, Composite> plan_files() const {
    std::map<std::string, Composite> files;
    for (const auto& [name, parts] : files_)
      files[name] = Composite::of(final_url(name), parts, own_ / "joined");
    return files;
  }

  Parts objects_at_destination() const {
    Parts objects = list_objects(staging_.destination, true).objects;
    if (std::optional<BucketObject> file = find_object(staging_.destination))
      objects.push_back(*std::move(file));
    return objects;
  }

  void require_lease() {
    if (!lease_.is_held()) fail_busy(staging_.destination);
  }

  bool is_still_in_place(const std::string& record) const {
    const Strings lines = split(record, '\n');
    if (lines.size() != 3 || lines[0] != staging_.fingerprint) return false;
    const std::optional<BucketObject> last = find_object(final_url(lines[1]));
    return last && last->generation == lines[2];
  }

  void require_replaceable() const {
    if (!staging_.replace && !is_switching_) fail_exists(staging_.destination);
  }

  void stage_small_files() {
    std::vector<std::pair<std::string, Path>> small(heads_.begin(), heads_.end());
    for (const std::string& name : files_below(path())) small.emplace_back(name, path() / name);
    std::vector<Parts> uploaded(small.size());
    parallel_for(kSmallFileUploaders, std::ssize(small), [&](int64_t i, int) {
      uploaded[i] = upload_in_parts(small[i].second, run_ / fmt::format("file-{}-", i));
    });
    for (size_t i = 0; i < small.size(); ++i) {
      Parts& parts = files_[small[i].first];
      parts.insert(parts.begin(), uploaded[i].begin(), uploaded[i].end());
    }
  }

  // From here until the last marker, the destination is no output to any reader.
  void take_place(const std::map<std::string, Composite>& files) {
    Parts old = list_objects(staging_.destination, true).objects;
    if (!old.empty()) require_replaceable();
    require_lease();
    upload_text(root_ / kCommitRecord, staging_.fingerprint);
    is_switching_ = true;
    if (staging_.replace || !old.empty()) remove_old(std::move(old), files);

    std::map<Rank, Strings> rounds;
    for (const auto& [name, file] : files) rounds[rank_of(staging_.markers, name)].push_back(name);
    std::string last;
    for (const auto& round : rounds) {
      const Strings& names = round.second;
      parallel_for(kParallelRequests, std::ssize(names), [&](int64_t i, int) {
        const Composite& file = files.at(names[i]);
        const BucketObject made = file.parts.empty() ? file.object : file.compose();
        if (i == 0) last = names[i] + "\n" + made.generation;
      });
    }
    bucket_store().forget(staging_.destination);
    upload_text(root_ / kCommittedRecord, staging_.fingerprint + "\n" + last);
  }

  void remove_old(Parts old, const std::map<std::string, Composite>& files) const {
    // A single file is replaced in one step.
    if (staging_.replace && !files.contains("") && is_file(staging_.destination))
      delete_object(staging_.destination);
    std::map<Rank, Parts, std::greater<>> rounds;
    for (BucketObject& object : old) {
      const auto ours = files.find(object.url.substr(staging_.destination.native().size() + 1));
      // Without --force, a run that resumes may replace only what it would write itself.
      if (ours == files.end() && !staging_.replace) fail_exists(staging_.destination);
      if (ours != files.end() && ours->second.parts.empty()) continue;
      rounds[rank_of(staging_.markers, object.url)].push_back(std::move(object));
    }
    for (const auto& [rank, objects] : rounds) delete_objects(objects);
  }

  // The records go last: they tell the next run that the destination is this plan's.
  void clear_up() const {
    Parts objects = list_objects(root_, true).objects;
    std::erase_if(objects, [&](const BucketObject& object) {
      return Path(object.url).parent_path() == root_;
    });
    delete_objects(objects);
    delete_objects({{root_ / kCommitRecord}, {root_ / kCommittedRecord}});
  }

  Path root_;
  Path own_;
  Path run_;
  Lease lease_;
  PrivateFolder local_;
  bool is_switching_ = false;
  Parts written_;  // By this run.
  std::map<std::string, Path> heads_;
  std::map<std::string, Parts> files_;
  std::map<std::string, BucketObject> joined_;  // By earlier runs.
  Uploads uploads_;
};

}  // namespace

std::unique_ptr<StagedOutput> stage_in_bucket(const Staging& staging) {
  auto output = std::make_unique<BucketOutput>(staging);
  output->begin();
  return output;
}

int64_t bucket_requests(const Path& destination, WorkShare::Role role, int64_t pieces,
                        int64_t declared_files) {
  // For listings, the lease, the records and the small files of a usual model.
  constexpr int64_t kToBegin = 6;
  constexpr int64_t kToCommit = 25;
  require_ordinary_bucket(destination);
  const int64_t composes = ceil_div(pieces, kMaxComposedObjects) + 2 * declared_files;
  return kToBegin + (role == WorkShare::Role::kCommit ? 0 : pieces) +
         (role == WorkShare::Role::kPart ? 0 : composes + kToCommit);
}

}  // namespace tensorferry
