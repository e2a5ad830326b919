#include "storage/local/mount.h"

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <sstream>

#include "storage/location.h"

namespace tensorferry {
namespace {

std::string unescaped(std::string text) {
  for (const auto& [code, plain] : {std::pair("\\040", " "), std::pair("\\011", "\t"),
                                    std::pair("\\012", "\n"), std::pair("\\134", "\\")}) {
    text = replace_all(text, code, plain);
  }
  return text;
}

}  // namespace

Mount Mount::of(const Path& path) {
  std::ostringstream table;
  table << std::ifstream("/proc/self/mountinfo").rdbuf();
  return find(real_path(path), table.str());
}

// Of two at one point, the later hides the earlier.
Mount Mount::find(const Path& real, std::string_view table) {
  Mount found;
  for (const std::string& line : split(table, '\n')) {
    const Strings fields = split(line, ' ');
    const auto dash = std::find(fields.begin(), fields.end(), "-");
    if (dash - fields.begin() < 6 || fields.end() - dash < 4) continue;
    const Path point = unescaped(fields[4]);
    if (is_within(real, point) && is_within(point, found.point))
      found = {point, unescaped(fields[3]), dash[1], unescaped(dash[2]), split(dash[3], ',')};
  }
  return found;
}

// GKE mounts a bucket as plain "fuse". FUSE's locks stay on one host unless its server takes them.
bool Mount::may_be_bucket() const {
  return type == "fuse" || (type.starts_with("fuse.") && type != "fuse.fuse-overlayfs");
}

// As NFS, Lustre and SMB spell it.
bool Mount::has_local_locks() const {
  return std::any_of(options.begin(), options.end(), [](const std::string& option) {
    return is_one_of(option,
                     {"nolock", "local_lock=all", "local_lock=flock", "localflock", "nobrl"});
  });
}

std::string Mount::other_place(const Path& path) const {
  if (!is_one_of(type, {"fuse", "fuse.gcsfuse"}) || contains(source, "/"))
    return "Write to a disk, or to the bucket's own path, as in gs://bucket/folder.";
  // A mount of all buckets has them as its folders.
  const Path inside = (root / real_path(path).lexically_relative(point)).lexically_normal();
  return fmt::format(
      "Write to gs:/{}{} instead; with --only-dir, put that folder after the bucket's name.",
      source == "gcsfuse" ? "" : "/" + source, inside.string());
}

bool is_loose_mount(const Path& path) {
  const Mount mount = Mount::of(path);
  return mount.may_be_bucket() || mount.has_local_locks();
}

// gcsfuse says EMFILE of a folder that has more files than its limit, which is 0 by default.
bool means_no_rename(int code) {
  return code == EOPNOTSUPP || code == ENOSYS || code == EXDEV || code == EPERM || code == EMFILE ||
         code == EINVAL;
}

}  // namespace tensorferry
