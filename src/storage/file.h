#pragma once

// This folder knows where bytes live, and nothing of what they mean. A local file, an object in a
// bucket and a file on the Hub are all read through the functions here. Output is staged beside its
// destination, so that it appears whole or not at all, and an interrupted run can resume.

#include <tensorferry/path.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "base/limits.h"
#include "base/text.h"
#include "storage/remote.h"

namespace tensorferry {

// An open file, read and written by position from any thread. A remote one can only be read.
class File {
 public:
  enum class Lock : uint8_t { kTaken, kBusy, kUnsupported };

  static File open(const Path& path);
  static File create(const Path& path);
  static std::optional<File> create_if_absent(const Path& path);
  // For writing, with what it holds. It is created if need be.
  static File update(const Path& path, bool also_reads = false);
  // Has no name, so it vanishes however the process ends.
  static File scratch(const Path& folder);

  File(File&& other) noexcept;
  File& operator=(File&&) = delete;
  ~File();

  // A name for a file that has none, good while this object lives.
  Path open_path() const { return "/proc/self/fd/" + std::to_string(descriptor_); }
  int64_t size() const;
  uint64_t inode() const;
  void read(int64_t offset, void* data, int64_t bytes) const;
  void write(int64_t offset, const void* data, int64_t bytes) const;
  // Past the page cache, where the file system allows it. All three must be whole pages.
  void write_direct(int64_t offset, const void* data, int64_t bytes) const;
  // Sets the size, and claims the disk space where the file system can.
  void allocate(int64_t bytes) const;
  // Starts sending a range to the disk, without waiting for it to arrive.
  void start_flush(int64_t offset, int64_t bytes) const;
  void flush() const;
  // Ends the writing. A mount may send the bytes only now, so the file is not written until this
  // has returned. The destructor reports nothing.
  void close();
  void drop_cache(int64_t offset, int64_t bytes) const;
  // Leaves the pages that the range shares with its neighbours.
  void drop_cache_within(int64_t offset, int64_t bytes) const;
  // The lock is held until the file is closed, however the process ends.
  Lock try_lock(bool is_shared) const;

 private:
  File(int descriptor, Path path) : descriptor_(descriptor), path_(std::move(path)) {}

  int descriptor_;
  Path path_;
  std::shared_ptr<const RemoteFile> remote_;
};

// Refuses a Git LFS pointer, with the remedy.
void refuse_lfs_pointer(std::string_view first_bytes, const Path& path);
std::string read_file(const Path& path, int64_t most_bytes = kMaxMetadataBytes);
// Creates the file and its folders, and flushes and closes it.
void write_file(const Path& path, std::string_view content);

// Null for a local path, and for a file that is absent.
std::shared_ptr<const RemoteFile> find_remote(const Path& path);
// Says that most of what lies below a folder will be asked for.
void expect_listing(const Path& folder);

// Nothing if the file is absent.
std::optional<int64_t> size_of_file(const Path& path);
// Changes whenever the file does, and is the same on every host that shares it.
std::string file_version(const Path& path);
// The same, but a chmod or a new link leaves it alone, and so does an edit that keeps the size and
// puts the modification time back.
std::string apparent_version(const Path& path);
// Names in sorted order.
Strings list_folder(const Path& folder);
// Relative to `path`, in sorted order. For a file, one empty name.
Strings files_below(const Path& path);
// `name` came from a file, so it must not lead out of `folder`.
Path path_inside(const Path& folder, std::string_view name);

// $TMPDIR, or else /var/tmp, which unlike /tmp is seldom held in memory.
Path scratch_folder();

[[noreturn]] void fail_system(std::string_view action, const Path& path, int code);

}  // namespace tensorferry
