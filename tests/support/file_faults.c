// Preloaded, it disturbs the FAULT_AT'th operation on a file under FAULT_ROOT, as FAULT says:
//   kill, term, stop   raises that signal first
//   error              fails it with EIO; a close then also loses the file's bytes, as on a mount
//   close              the same, but only closes of files whose paths have FAULT_NAME are counted
//   full               fails it, and all later ones, with ENOSPC; only what takes space is counted
// With FAULT_MOUNT, the files under FAULT_ROOT lack what it lists: folder-renames, file-renames,
// rename-flags or locks.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/types.h>
#include <unistd.h>

// Not <fcntl.h>, whose declarations would clash with ours.
enum { kCreate = 0100, kTemporary = 020000000, kCurrentFolder = -100, kGetFlags = 3, kModes = 3 };

static int is_watched(int fd, const char* path) {
  char link[32], target[PATH_MAX] = "";
  if (path == NULL || path[0] != '/') {
    snprintf(link, sizeof link, fd == kCurrentFolder ? "/proc/self/cwd" : "/proc/self/fd/%d", fd);
    if (readlink(link, target, sizeof target - 1) < 0) return 0;
    path = target;
  }
  const char* root = getenv("FAULT_ROOT");
  const char* name = getenv("FAULT_NAME");
  return strncmp(path, root, strlen(root)) == 0 && (name == NULL || strstr(path, name) != NULL);
}

static int lacks(const char* what) {
  const char* listed = getenv("FAULT_MOUNT");
  return listed != NULL && strstr(listed, what) != NULL;
}

static int is_unsupported(const char* name, const char* path) {
  struct stat status;
  if (strcmp(name, "flock") == 0) return lacks("locks");
  if (strncmp(name, "rename", 6) != 0 || lstat(path, &status) != 0) return 0;
  return lacks(S_ISDIR(status.st_mode) ? "folder-renames" : "file-renames");
}

static int fails(const char* name, int fd, const char* path, int takes_space) {
  static atomic_int seen;
  const char* fault = getenv("FAULT");
  const int is_full = strcmp(fault, "full") == 0;
  if ((is_full && !takes_space) || !is_watched(fd, path)) return 0;
  if (is_unsupported(name, path)) return errno = EOPNOTSUPP;
  const int is_close = strcmp(fault, "close") == 0;
  if (is_close && strcmp(name, "close") != 0) return 0;
  const int number = ++seen, at = atoi(getenv("FAULT_AT"));
  if (is_full ? number < at : number != at) return 0;
  dprintf(2, "FAULT in %s %s\n", name, path ? path : "");
  if (is_full || is_close || strcmp(fault, "error") == 0) return errno = is_full ? ENOSPC : EIO;
  kill(getpid(), fault[0] == 'k' ? SIGKILL : fault[0] == 't' ? SIGTERM : SIGSTOP);
  return 0;
}

#define WRAP(type, name, parameters, arguments, fd, path, takes_space) \
  type name parameters {                                               \
    if (fails(#name, fd, path, takes_space)) return -1;                \
    return ((type(*) parameters)dlsym(RTLD_NEXT, #name))arguments;     \
  }
#define BY_PATH(name, parameters, arguments, takes_space) \
  WRAP(int, name, parameters, arguments, kCurrentFolder, p, takes_space)
#define BY_FD(type, name, parameters, arguments, takes_space) \
  WRAP(type, name, parameters, arguments, d, NULL, takes_space)

typedef const char* Text;
BY_PATH(open, (Text p, int f, mode_t m), (p, f, m), f&(kCreate | kTemporary))
BY_PATH(open64, (Text p, int f, mode_t m), (p, f, m), f&(kCreate | kTemporary))
BY_PATH(mkdir, (Text p, mode_t m), (p, m), 1)
BY_PATH(rename, (Text p, Text q), (p, q), 0)
BY_PATH(link, (Text p, Text q), (p, q), 1)
BY_PATH(unlink, (Text p), (p), 0)
BY_PATH(remove, (Text p), (p), 0)
BY_PATH(rmdir, (Text p), (p), 0)
WRAP(int, openat, (int d, Text p, int f, mode_t m), (d, p, f, m), d, p, f& kCreate)
WRAP(int, unlinkat, (int d, Text p, int f), (d, p, f), d, p, 0)
BY_FD(ssize_t, write, (int d, const void* b, size_t n), (d, b, n), 1)
BY_FD(ssize_t, pwrite, (int d, const void* b, size_t n, off_t o), (d, b, n, o), 1)
BY_FD(ssize_t, pread, (int d, void* b, size_t n, off_t o), (d, b, n, o), 0)
BY_FD(int, ftruncate, (int d, off_t n), (d, n), 1)
BY_FD(int, fallocate, (int d, int m, off_t o, off_t n), (d, m, o, n), 1)
BY_FD(int, fsync, (int d), (d), 1)
BY_FD(int, fdatasync, (int d), (d), 1)
BY_FD(int, flock, (int d, int how), (d, how), 0)

int renameat2(int d, Text p, int e, Text q, unsigned f) {
  if (fails("renameat2", d, p, 0)) return -1;
  if (f != 0 && lacks("rename-flags")) return errno = EINVAL, -1;
  return syscall(SYS_renameat2, d, p, e, q, f);
}

int close(int d) {
  const long flags = syscall(SYS_fcntl, d, kGetFlags);
  if (flags < 0 || (flags & kModes) == 0 || !fails("close", d, NULL, 1))
    return syscall(SYS_close, d);
  const int code = errno;
  syscall(SYS_ftruncate, d, 0);
  syscall(SYS_close, d);
  return errno = code, -1;
}
