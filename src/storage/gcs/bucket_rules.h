#pragma once

#include "storage/gcs/bucket.h"

// Buckets in which output cannot be staged. They are refused before anything is uploaded.
namespace tensorferry {

void require_ordinary_bucket(const std::string& destination);
// For an object that must be replaced or deleted later.
void require_removable(const BucketObject& object);

}  // namespace tensorferry
