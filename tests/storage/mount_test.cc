#include "storage/local/mount.h"

#include <gtest/gtest.h>

namespace tensorferry {
namespace {

constexpr std::string_view kTable =
    "21 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
    "30 21 0:40 / /nfs rw shared:1 - nfs4 server:/a rw,vers=4.1,local_lock=none\n"
    "31 21 0:41 / /nfs-2 rw - nfs server:/b rw,vers=3,nolock,local_lock=all\n"
    "32 21 0:42 /runs /my\\040data rw - fuse models rw,user_id=0\n"
    "33 21 0:43 / /gcs rw - tmpfs tmpfs rw\n"
    "34 33 0:44 / /gcs rw - fuse.gcsfuse gcsfuse rw\n";

TEST(Mount, LocksAreLocalByTheOptions) {
  EXPECT_FALSE(Mount::find("/nfs/out", kTable).has_local_locks());
  EXPECT_TRUE(Mount::find("/nfs-2/out", kTable).has_local_locks());
  EXPECT_EQ(Mount::find("/nfs-3/out", kTable).type, "ext4");
}

TEST(Mount, TheBucketsOwnPathIsGiven) {
  for (const auto& [path, url] : {std::pair("/my data/a/out", "gs://models/runs/a/out "),
                                  std::pair("/gcs/other/out", "gs://other/out ")}) {
    const Mount mount = Mount::find(path, kTable);
    EXPECT_TRUE(mount.may_be_bucket());
    EXPECT_TRUE(contains(mount.other_place(path), url)) << mount.other_place(path);
  }
}

}  // namespace
}  // namespace tensorferry
