#pragma once

#include "storage/file.h"
#include "storage/gcs/bucket.h"

// Files of any size in a bucket, made of parts that were uploaded side by side.
namespace tensorferry {

using Parts = std::vector<BucketObject>;

// An object, and those that it is to be composed from. One without parts is there already.
struct Composite {
  // Where one compose cannot take all the parts, neighbours are first joined in `folder`, under
  // names that the same parts always give.
  static Composite of(const std::string& url, const Parts& parts, const Path& folder);

  BucketObject compose() const;

  BucketObject object;
  std::vector<Composite> parts;
};

// Parts are named `prefix` and a number.
Parts upload_in_parts(const Path& file, const std::string& prefix);
// Composes all that lies below them, so that each is one compose away.
void compose_parts_of(const std::vector<const Composite*>& files);
void delete_objects(const Parts& objects);

// A large file goes through objects under `staging`.
void upload_file(const Path& file, const std::string& url, const Path& staging);

}  // namespace tensorferry
