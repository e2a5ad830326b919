// A FUSE file system that treats the folder $MOUNT_OBJECTS as gcsfuse treats a flat bucket. A new
// file gets there when it is closed, folders cannot be renamed, and locks stay in this mount.
// $MOUNT_STATE holds the files that are being written, and two more:
//   slow    a line for each write that gcsfuse could not have streamed
//   fault   if the test makes it: "no-renames", or a part of the names whose upload fails
#define FUSE_USE_VERSION 31
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fuse.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
  char text[PATH_MAX];
} Name;

static Name object(const char* path) {
  Name name;
  snprintf(name.text, PATH_MAX, "%s%s", getenv("MOUNT_OBJECTS"), path);
  return name;
}

static Name state(const char* path) {
  Name name;
  const int start = snprintf(name.text, PATH_MAX, "%s/", getenv("MOUNT_STATE"));
  snprintf(name.text + start, PATH_MAX - start, "%s", path);
  for (char* c = name.text + start; *c != '\0'; ++c) *c = *c == '/' ? '%' : *c;
  return name;
}

static int is_pending(const char* path) { return access(state(path).text, F_OK) == 0; }
static Name stored(const char* path) { return is_pending(path) ? state(path) : object(path); }
static int outcome(long result) { return result < 0 ? -errno : (int)result; }

static int has_fault(const char* text) {
  char fault[256] = "";
  FILE* file = fopen(state("fault").text, "r");
  if (file == NULL) return 0;
  const int is_read = fgets(fault, sizeof fault, file) != NULL;
  fclose(file);
  return is_read && strstr(text, fault) != NULL;
}

static void* on_init(struct fuse_conn_info* connection, struct fuse_config* config) {
  config->hard_remove = 1;
  config->entry_timeout = config->attr_timeout = config->negative_timeout = 0;
  return NULL;
}

static int on_getattr(const char* path, struct stat* status, struct fuse_file_info* file) {
  return outcome(file != NULL ? fstat(file->fh, status) : lstat(stored(path).text, status));
}

static int on_readdir(const char* path, void* list, fuse_fill_dir_t add, off_t offset,
                      struct fuse_file_info* file, enum fuse_readdir_flags flags) {
  DIR* folder = opendir(object(path).text);
  if (folder == NULL) return -errno;
  for (struct dirent* entry; (entry = readdir(folder)) != NULL;)
    add(list, entry->d_name, NULL, 0, 0);
  return closedir(folder);
}

static int on_mkdir(const char* path, mode_t mode) {
  return outcome(mkdir(object(path).text, 0777));
}
static int on_rmdir(const char* path) { return outcome(rmdir(object(path).text)); }
static int on_unlink(const char* path) { return outcome(unlink(stored(path).text)); }

static int on_rename(const char* from, const char* to, unsigned flags) {
  struct stat status;
  if (flags != 0) return -EINVAL;
  if (has_fault("no-renames")) return -ENOSYS;
  if (lstat(object(from).text, &status) == 0 && S_ISDIR(status.st_mode)) return -EMFILE;
  return outcome(rename(stored(from).text, object(to).text));
}

static int open_as(Name name, int flags, struct fuse_file_info* file) {
  const int descriptor = open(name.text, flags, 0666);
  file->fh = descriptor;
  return descriptor < 0 ? -errno : 0;
}

static int on_create(const char* path, mode_t mode, struct fuse_file_info* file) {
  return open_as(state(path), O_RDWR | O_CREAT | O_EXCL, file);
}

static int on_open(const char* path, struct fuse_file_info* file) {
  return open_as(stored(path), file->flags & (O_ACCMODE | O_TRUNC), file);
}

static int on_read(const char* path, char* data, size_t bytes, off_t offset,
                   struct fuse_file_info* file) {
  return outcome(pread(file->fh, data, bytes, offset));
}

static int on_write(const char* path, const char* data, size_t bytes, off_t offset,
                    struct fuse_file_info* file) {
  if (path == NULL || !is_pending(path) || offset != lseek(file->fh, 0, SEEK_END)) {
    FILE* slow = fopen(state("slow").text, "a");
    fprintf(slow, "%s\n", path != NULL ? path : "a file without a name");
    fclose(slow);
  }
  return outcome(pwrite(file->fh, data, bytes, offset));
}

static int on_truncate(const char* path, off_t bytes, struct fuse_file_info* file) {
  return outcome(truncate(stored(path).text, bytes));
}

// Called for each close. Another mount may have made the object first.
static int on_flush(const char* path, struct fuse_file_info* file) {
  if (path == NULL || (fcntl(file->fh, F_GETFL) & O_ACCMODE) == O_RDONLY || !is_pending(path))
    return 0;
  const int result = has_fault(path)                             ? -EIO
                     : link(state(path).text, object(path).text) ? -ESTALE
                                                                 : 0;
  unlink(state(path).text);
  return result;
}

static int on_release(const char* path, struct fuse_file_info* file) { return close(file->fh); }

int main(int count, char** words) {
  const struct fuse_operations operations = {.init = on_init,
                                             .getattr = on_getattr,
                                             .readdir = on_readdir,
                                             .mkdir = on_mkdir,
                                             .rmdir = on_rmdir,
                                             .unlink = on_unlink,
                                             .rename = on_rename,
                                             .create = on_create,
                                             .open = on_open,
                                             .read = on_read,
                                             .write = on_write,
                                             .truncate = on_truncate,
                                             .flush = on_flush,
                                             .release = on_release};
  return fuse_main(count, words, &operations, NULL);
}
