#include "storage/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "base/error.h"

namespace tensorferry {

namespace fs = std::filesystem;

void fail_system(std::string_view action, const Path& path, int code) {
  const std::string message = fmt::format("cannot {} {}: {}.", action, path.string(),
                                          std::generic_category().message(code));
  if (code == ENOENT || code == ENOTDIR || code == EISDIR || code == ELOOP) {
    throw InputError(message + " Check the path.");
  }
  throw EnvironmentError(message);
}

File File::open(const Path& path) {
  // Without O_NONBLOCK, opening a pipe would wait for ever.
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) fail_system("open", path, errno);
  return {descriptor, path};
}

File File::create(const Path& path) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  if (error) fail_system("create", path.parent_path(), error.value());
  const int descriptor = ::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor < 0) fail_system("create", path, errno);
  return {descriptor, path};
}

File File::scratch(const Path& folder) {
  std::string name = folder / "tensorferry-scratch-XXXXXX";
  const int descriptor = mkostemp(name.data(), O_CLOEXEC);
  if (descriptor < 0) fail_system("create a scratch file in", folder, errno);
  unlink(name.c_str());
  return {descriptor, name};
}

File::File(File&& other) noexcept
    : descriptor_(std::exchange(other.descriptor_, -1)), path_(std::move(other.path_)) {}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

int64_t File::size() const {
  struct stat status {};
  if (fstat(descriptor_, &status) != 0) fail_system("examine", path_, errno);
  if (!S_ISREG(status.st_mode)) fail("{} is not a regular file. Check the path.", path_.string());
  return status.st_size;
}

void File::read(int64_t offset, void* data, int64_t bytes) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t got =
        pread(descriptor_, static_cast<char*>(data) + done, bytes - done, offset + done);
    if (got < 0 && errno != EINTR) fail_system("read", path_, errno);
    if (got == 0)
      fail_damaged("{} is truncated: it ends before byte {}", path_.string(), offset + bytes);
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

void File::allocate(int64_t bytes) const {
  if (fallocate(descriptor_, 0, 0, bytes) != 0 && (errno == ENOSPC || errno == EDQUOT)) {
    fail_system("write", path_, errno);
  }
}

void File::start_flush(int64_t offset, int64_t bytes) const {
  // Only a hint: flush() reports any failure.
  sync_file_range(descriptor_, offset, bytes, SYNC_FILE_RANGE_WRITE);
}

void File::flush() const {
  // Some mounted file systems cannot flush a folder, and say so with EINVAL.
  if (fsync(descriptor_) != 0 && errno != EINVAL) fail_system("flush", path_, errno);
}

void refuse_lfs_pointer(std::string_view first_bytes, const Path& path) {
  if (first_bytes.starts_with("version https://git-lfs")) {
    fail("{} is a Git LFS pointer, not the file itself. Run `git lfs pull` in its repository.",
         path.string());
  }
}

std::string read_file(const Path& path) {
  const File file = File::open(path);
  const int64_t size = file.size();
  std::string content(size, '\0');
  file.read(0, content.data(), size);
  refuse_lfs_pointer(content, path);
  return content;
}

void write_file(const Path& path, std::string_view content) {
  const File file = File::create(path);
  file.write(0, content.data(), std::ssize(content));
  file.flush();
}

bool is_file(const Path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

bool is_folder(const Path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

bool is_present(const Path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

Strings list_folder(const Path& folder) {
  std::error_code error;
  Strings names;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    names.push_back(entry.path().filename());
  }
  if (error) fail_system("list", folder, error.value());
  std::sort(names.begin(), names.end());
  return names;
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
  const char* chosen = std::getenv("TMPDIR");
  if (chosen != nullptr && *chosen != '\0') return chosen;
  return access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

Path local_path(const std::string& text) {
  if (text.empty()) fail("a path is empty. Check the variables in your command.");
  if (const size_t scheme = text.find("://"); scheme != std::string::npos) {
    fail("{}:// paths are not supported. Copy the files to a local disk, or mount the bucket.",
         text.substr(0, scheme));
  }
  // `..` after a link does not mean the link's parent, so only the system can resolve it.
  const Path absolute = fs::absolute(text);
  const Path path = is_one_of("..", split(text, '/')) ? fs::weakly_canonical(absolute)
                                                      : absolute.lexically_normal();
  return path.has_filename() ? path : path.parent_path();
}

}  // namespace tensorferry
