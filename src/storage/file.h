#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "base/text.h"

namespace tensorferry {

using Path = std::filesystem::path;

// An open local file, read and written by position from any thread.
class File {
 public:
  static File open(const Path& path);
  static File create(const Path& path);
  // Has no name, so it vanishes however the process ends.
  static File scratch(const Path& folder);

  File(File&& other) noexcept;
  File& operator=(File&&) = delete;
  ~File();

  // A name for a file that has none, good while this object lives.
  Path open_path() const { return "/proc/self/fd/" + std::to_string(descriptor_); }
  int64_t size() const;
  void read(int64_t offset, void* data, int64_t bytes) const;
  void write(int64_t offset, const void* data, int64_t bytes) const;
  // Claims disk space ahead of the writes, where the file system can.
  void allocate(int64_t bytes) const;
  // Starts sending a range to the disk, without waiting for it to arrive.
  void start_flush(int64_t offset, int64_t bytes) const;
  void flush() const;

 private:
  File(int descriptor, Path path) : descriptor_(descriptor), path_(std::move(path)) {}

  int descriptor_;
  Path path_;
};

// Refuses a Git LFS pointer, with the remedy.
void refuse_lfs_pointer(std::string_view first_bytes, const Path& path);
std::string read_file(const Path& path);
// Creates the file and its folders, and flushes it.
void write_file(const Path& path, std::string_view content);

bool is_file(const Path& path);
bool is_folder(const Path& path);
// Also true for a link whose target is gone.
bool is_present(const Path& path);
// Names in sorted order.
Strings list_folder(const Path& folder);
// `name` came from a file, so it must not lead out of `folder`.
Path path_inside(const Path& folder, std::string_view name);
// A path as the user typed it: made absolute, with no trailing slash. Refuses URLs.
Path local_path(const std::string& text);

// $TMPDIR, or else /var/tmp, which unlike /tmp is seldom held in memory.
Path scratch_folder();

[[noreturn]] void fail_system(std::string_view action, const Path& path, int code);

}  // namespace tensorferry
