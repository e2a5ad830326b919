#include "storage/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "base/environment.h"
#include "base/error.h"
#include "storage/local/local_folder.h"

namespace tensorferry {

namespace fs = std::filesystem;

namespace {

constexpr std::string_view kScratchPrefix = "tensorferry-scratch-";

bool means_absent(const std::error_code& error) {
  return error == std::errc::no_such_file_or_directory || error == std::errc::not_a_directory;
}

// A failing disk must not pass for an absent file. A forbidden one does, since much is only probed.
fs::file_status status_of(const Path& path, bool follows_links) {
  std::error_code error;
  const fs::file_status status =
      follows_links ? fs::status(path, error) : fs::symlink_status(path, error);
  if (error && !means_absent(error) && error != std::errc::permission_denied &&
      error != std::errc::filename_too_long && error != std::errc::too_many_symbolic_link_levels) {
    fail_system("examine", path, error.value());
  }
  return status;
}

std::string version_of(const Path& path, bool is_apparent) {
  if (is_remote(path)) {
    const std::shared_ptr<const RemoteFile> file = find_remote(path);
    return file ? file->version() : "";
  }
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) fail_system("examine", path, errno);
  std::string version =
      fmt::format("{} {}.{}", status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
  // A copy can bring its modification time along, but nothing can set the time of change.
  if (!is_apparent) version += fmt::format(" {}.{}", status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
  return version;
}

}  // namespace

void fail_system(std::string_view action, const Path& path, int code) {
  const std::string message = fmt::format("cannot {} {}: {}.", action, path.string(),
                                          std::generic_category().message(code));
  if (code == ENOENT || code == ENOTDIR || code == EISDIR || code == ELOOP ||
      code == ENAMETOOLONG) {
    throw InputError(message + " Check the path.");
  }
  const bool is_scratch =
      path == scratch_folder() || (path.parent_path() / "" == scratch_folder() / "" &&
                                   path.filename().string().starts_with(kScratchPrefix));
  throw EnvironmentError(message + (is_scratch ? " Set TMPDIR to a folder that has room." : ""));
}

File File::open(const Path& path) {
  if (is_remote(path)) {
    File file(-1, path);
    file.remote_ = find_remote(path);
    if (!file.remote_) fail_system("open", path, is_folder(path) ? EISDIR : ENOENT);
    return file;
  }
  // Without O_NONBLOCK, opening a pipe would wait for ever.
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) fail_system("open", path, errno);
  return {descriptor, path};
}

File File::create(const Path& path) {
  std::optional<File> file = create_if_absent(path);
  if (!file) fail_system("create", path, EEXIST);
  return *std::move(file);
}

std::optional<File> File::create_if_absent(const Path& path) {
  create_folders(path.parent_path());
  const int descriptor = ::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor >= 0) return File(descriptor, path);
  if (errno != EEXIST) fail_system("create", path, errno);
  return std::nullopt;
}

File File::update(const Path& path, bool also_reads) {
  create_folders(path.parent_path());
  const int descriptor =
      ::open(path.c_str(), (also_reads ? O_RDWR : O_WRONLY) | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor < 0) fail_system("create", path, errno);
  return {descriptor, path};
}

File File::scratch(const Path& folder) {
  std::string name = folder / (std::string(kScratchPrefix) + "XXXXXX");
  const int descriptor = mkostemp(name.data(), O_CLOEXEC);
  if (descriptor < 0) fail_system("create a scratch file in", folder, errno);
  unlink(name.c_str());
  return {descriptor, name};
}

File::File(File&& other) noexcept
    : descriptor_(std::exchange(other.descriptor_, -1)),
      path_(std::move(other.path_)),
      remote_(std::move(other.remote_)) {}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

void File::close() {
  // The descriptor is gone even if this fails.
  if (::close(std::exchange(descriptor_, -1)) != 0) fail_system("finish writing", path_, errno);
}

uint64_t File::inode() const {
  struct stat status {};
  if (fstat(descriptor_, &status) != 0) fail_system("examine", path_, errno);
  return status.st_ino;
}

int64_t File::size() const {
  if (remote_) return remote_->size();
  struct stat status {};
  if (fstat(descriptor_, &status) != 0) fail_system("examine", path_, errno);
  if (!S_ISREG(status.st_mode)) fail("{} is not a regular file. Check the path.", path_.string());
  return status.st_size;
}

void File::read(int64_t offset, void* data, int64_t bytes) const {
  const auto fail_truncated = [&] {
    fail_damaged("{} is truncated: it ends before byte {}", path_.string(), offset + bytes);
  };
  if (remote_ && offset + bytes > remote_->size()) fail_truncated();
  if (remote_) return remote_->read(offset, data, bytes);
  for (int64_t done = 0; done < bytes;) {
    const ssize_t got =
        pread(descriptor_, static_cast<char*>(data) + done, bytes - done, offset + done);
    if (got < 0 && errno != EINTR) fail_system("read", path_, errno);
    if (got == 0) fail_truncated();
    done += std::max<ssize_t>(got, 0);
  }
}

void File::write(int64_t offset, const void* data, int64_t bytes) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t put =
        pwrite(descriptor_, static_cast<const char*>(data) + done, bytes - done, offset + done);
    if (put < 0 && errno != EINTR) fail_system("write", path_, errno);
    done += std::max<ssize_t>(put, 0);
  }
}

void File::write_direct(int64_t offset, const void* data, int64_t bytes) const {
  File twin(::open(open_path().c_str(), O_WRONLY | O_DIRECT | O_CLOEXEC), path_);
  const ssize_t put = twin.descriptor_ < 0 ? 0 : pwrite(twin.descriptor_, data, bytes, offset);
  if (put < 0 && errno != EINVAL && errno != EINTR) fail_system("write", path_, errno);
  if (twin.descriptor_ >= 0) twin.close();
  const int64_t done = std::max<ssize_t>(put, 0);
  write(offset + done, static_cast<const char*>(data) + done, bytes - done);
}

void File::allocate(int64_t bytes) const {
  if (fallocate(descriptor_, 0, 0, bytes) != 0 && (errno == ENOSPC || errno == EDQUOT)) {
    fail_system("write", path_, errno);
  }
  if (size() != bytes && ftruncate(descriptor_, bytes) != 0) fail_system("write", path_, errno);
}

void File::start_flush(int64_t offset, int64_t bytes) const {
  // Only a hint: flush() reports any failure.
  sync_file_range(descriptor_, offset, bytes, SYNC_FILE_RANGE_WRITE);
}

void File::flush() const {
  // Some mounted file systems cannot flush a folder, and say so with EINVAL.
  if (fsync(descriptor_) != 0 && errno != EINVAL) fail_system("flush", path_, errno);
}

void File::drop_cache(int64_t offset, int64_t bytes) const {
  // Only whole pages go, so the range is widened past the largest.
  constexpr int64_t kPage = 2 << 20;
  drop_cache_within(offset / kPage * kPage, bytes + 2 * kPage);
}

void File::drop_cache_within(int64_t offset, int64_t bytes) const {
  posix_fadvise(descriptor_, offset, bytes, POSIX_FADV_DONTNEED);
}

File::Lock File::try_lock(bool is_shared) const {
  if (flock(descriptor_, (is_shared ? LOCK_SH : LOCK_EX) | LOCK_NB) == 0) return Lock::kTaken;
  if (errno == EWOULDBLOCK) return Lock::kBusy;
  if (errno != ENOLCK && errno != ENOSYS && errno != EOPNOTSUPP) fail_system("lock", path_, errno);
  return Lock::kUnsupported;
}

void refuse_lfs_pointer(std::string_view first_bytes, const Path& path) {
  if (first_bytes.starts_with("version https://git-lfs")) {
    fail("{} is a Git LFS pointer, not the file itself. Run `git lfs pull` in its repository.",
         path.string());
  }
}

std::string read_file(const Path& path, int64_t most_bytes) {
  const File file = File::open(path);
  const int64_t size = file.size();
  require_at_most(size, most_bytes, "bytes", path.native());
  std::string content(size, '\0');
  file.read(0, content.data(), size);
  refuse_lfs_pointer(content, path);
  return content;
}

void write_file(const Path& path, std::string_view content) {
  File file = File::create(path);
  file.write(0, content.data(), std::ssize(content));
  file.flush();
  file.close();
}

std::shared_ptr<const RemoteFile> find_remote(const Path& path) {
  RemoteStore* store = store_of(path.native());
  return store != nullptr ? store->find(path) : nullptr;
}

void expect_listing(const Path& folder) {
  if (RemoteStore* store = store_of(folder.native())) store->list_below(folder);
}

std::optional<int64_t> size_of_file(const Path& path) {
  if (is_remote(path)) {
    const std::shared_ptr<const RemoteFile> file = find_remote(path);
    return file ? std::optional(file->size()) : std::nullopt;
  }
  std::error_code error;
  const auto size = static_cast<int64_t>(fs::file_size(path, error));
  if (error && !means_absent(error)) fail_system("open", path, error.value());
  return error ? std::nullopt : std::optional(size);
}

std::string file_version(const Path& path) { return version_of(path, false); }

std::string apparent_version(const Path& path) { return version_of(path, true); }

bool is_file(const Path& path) {
  return is_remote(path) ? find_remote(path) != nullptr
                         : fs::is_regular_file(status_of(path, true));
}

bool is_folder(const Path& path) {
  RemoteStore* store = store_of(path.native());
  return store != nullptr ? store->is_folder(path) : fs::is_directory(status_of(path, true));
}

bool is_present(const Path& path) {
  return is_remote(path) ? is_folder(path) || is_file(path) : fs::exists(status_of(path, false));
}

Strings list_folder(const Path& folder) {
  if (RemoteStore* store = store_of(folder.native())) {
    std::optional<Strings> listed = store->list(folder);
    if (!listed) fail_system("list", folder, ENOENT);
    return *std::move(listed);
  }
  std::error_code error;
  Strings names;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    names.push_back(entry.path().filename());
  }
  if (error) fail_system("list", folder, error.value());
  std::sort(names.begin(), names.end());
  return names;
}

Strings files_below(const Path& path) {
  if (!is_folder(path)) return is_file(path) ? Strings{""} : Strings{};
  Strings files;
  for (const std::string& name : list_folder(path)) {
    for (const std::string& inner : files_below(path / name))
      files.push_back(inner.empty() ? name : fmt::format("{}/{}", name, inner));
  }
  return files;
}

Path path_inside(const Path& folder, std::string_view name) {
  if (name.starts_with('/') || is_one_of("..", split(name, '/')) ||
      name.find('\0') != std::string_view::npos) {
    fail("{} refers to '{}', which lies outside it. Get the checkpoint from a source you trust.",
         folder.string(), printable(name));
  }
  return folder / name;
}

Path scratch_folder() {
  if (const std::string chosen = first_variable({"TMPDIR"}); !chosen.empty()) return chosen;
  return access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

}  // namespace tensorferry
