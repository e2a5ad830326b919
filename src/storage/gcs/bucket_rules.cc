#include "storage/gcs/bucket_rules.h"

namespace tensorferry {
namespace {

constexpr const char* kCopyLater =
    "Write to another bucket or to a disk, and copy the result with `gcloud storage cp -r`.";

}  // namespace

void require_ordinary_bucket(const std::string& destination) {
  const BucketKind kind = kind_of_bucket(destination);
  if (kind.is_zonal) {
    throw RefusalError(
        fmt::format("{} is in a zonal bucket, which takes only appendable uploads. {}", destination,
                    kCopyLater));
  }
  if (kind.retains) {
    throw RefusalError(fmt::format(
        "{} is in a bucket with a retention policy or a default hold, where temporary objects "
        "could not be removed. {}",
        destination, kCopyLater));
  }
}

void require_removable(const BucketObject& object) {
  if (!object.is_retained) return;
  throw RefusalError(fmt::format(
      "{} is under a retention policy or a hold, so it cannot be replaced or removed. {}",
      object.url, kCopyLater));
}

}  // namespace tensorferry
