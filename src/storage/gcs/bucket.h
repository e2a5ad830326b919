#pragma once

// This folder reads and writes Google Cloud Storage through its JSON API. It finds credentials as
// Google's libraries do, uploads output as many objects at once, and composes files from them.
// Objects and folders are named by their gs:// URL.

#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "storage/http/http.h"

namespace tensorferry {

constexpr std::string_view kBucketScheme = "gs://";
constexpr size_t kMaxComposedObjects = 32;

struct BucketObject {
  std::string url;
  int64_t size = 0;
  std::string generation;
  std::optional<uint32_t> crc;
  bool is_transcoded = false;  // Stored as gzip and served without, so it has no ranges.
  bool is_retained = false;    // A hold or a retention period forbids replacing or deleting it.
  // Stands for the content, which a CRC cannot where bytes end in their own, as Orbax's do. A
  // composed object keeps it in its metadata.
  std::string mark;
};

struct BucketKind {
  bool is_zonal = false;
  bool retains = false;  // Every new object, by a retention policy or a hold.
};

// The bucket said no, and would again.
class RefusalError : public EnvironmentError {
 public:
  using EnvironmentError::EnvironmentError;
};

struct BucketListing {
  std::vector<BucketObject> objects;
  Strings folders;  // Their URLs, unless the listing is recursive.
};

// Of the bucket that `url` is in, as far as the caller is allowed to know.
BucketKind kind_of_bucket(const std::string& url);
// Where keys are the customer's, the objects come without their CRC.
BucketListing list_objects(const std::string& folder, bool is_recursive);
std::optional<BucketObject> find_object(const std::string& url);
// Reads that generation, or returns false if it is gone.
bool read_object(const BucketObject& object, const ByteRange& range);

// A small object whole, or nothing if it is gone.
std::string read_text(const BucketObject& object, int64_t most_bytes = 4096);

// `crc` is that of all the parts.
BucketObject upload_object(const std::string& url, const std::vector<std::string_view>& parts,
                           uint32_t crc);
BucketObject upload_text(const std::string& url, std::string_view text);
// Nothing if the object no longer has that generation. "0" stands for an absent one.
std::optional<BucketObject> replace_text(const std::string& url, std::string_view text,
                                         const std::string& generation);
// Joins objects of one bucket into one of this size, CRC and mark, and uses them up. Unlike deleted
// ones, they are then neither kept nor billed by soft delete, versioning or a least storage time.
BucketObject compose_object(const BucketObject& whole, const std::vector<BucketObject>& parts);
// An absent object is no error. With a generation, any other is left alone.
void delete_object(const std::string& url, const std::string& generation = "");

}  // namespace tensorferry
