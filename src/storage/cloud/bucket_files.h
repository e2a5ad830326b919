#pragma once

#include "storage/cloud/bucket.h"
#include "storage/file.h"

// Files of any size in a bucket, made of parts that were uploaded side by side.
namespace tensorferry {

using Parts = std::vector<BucketObject>;

// Parts are named `prefix` and a number.
Parts upload_in_parts(const Path& file, const std::string& prefix);
// Composes neighbours until one more compose can join each file. Returns the objects it made.
Parts shorten(const std::vector<Parts*>& files, const std::string& prefix);
void delete_objects(const Parts& objects);

// A large file goes through objects under `staging`.
void upload_file(const Path& file, const std::string& url, const Path& staging);

// Sixteen random hexadecimal digits.
std::string unique_name();

}  // namespace tensorferry
