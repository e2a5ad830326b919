#include "storage/gcs/bucket_files.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/crypto.h"
#include "base/shape.h"
#include "base/threads.h"
#include "base/units.h"
#include "kernels/crc32c.h"
#include "storage/gcs/bucket_rules.h"

namespace tensorferry {
namespace {

constexpr int64_t kPartBytes = 4 * kMiB;
constexpr int kUploaders = 4;

void add_part(Composite& whole, Composite part) {
  whole.object.size += part.object.size;
  whole.object.crc =
      crc32c_shift(whole.object.crc.value_or(0), part.object.size) ^ part.object.crc.value();
  whole.object.mark = sha256(whole.object.mark + part.object.mark).substr(0, 32);
  whole.parts.push_back(std::move(part));
}

}  // namespace

Parts upload_in_parts(const Path& file, const std::string& prefix) {
  const File source = File::open(file);
  const int64_t size = source.size();
  Parts parts(std::max<int64_t>(ceil_div(size, kPartBytes), 1));
  parallel_for(kUploaders, std::ssize(parts), [&](int64_t i, int) {
    std::string bytes(std::min(kPartBytes, size - i * kPartBytes), '\0');
    source.read(i * kPartBytes, bytes.data(), std::ssize(bytes));
    parts[i] = upload_text(prefix + std::to_string(i), bytes);
    parts[i].mark = sha256(bytes);
  });
  return parts;
}

Composite Composite::of(const std::string& url, const Parts& parts, const Path& folder) {
  std::vector<Composite> level;
  for (const BucketObject& part : parts) level.push_back({part});
  for (int64_t joins = 0; level.size() > kMaxComposedObjects;) {
    std::vector<Composite> groups;
    for (size_t i = 0; i < level.size(); ++i) {
      if (i % kMaxComposedObjects == 0)
        groups.push_back({{folder / sha256(fmt::format("{} {}", joins++, url)).substr(0, 24)}});
      add_part(groups.back(), std::move(level[i]));
    }
    level = std::move(groups);
  }
  Composite whole{{url}};
  for (Composite& part : level) add_part(whole, std::move(part));
  return whole;
}

BucketObject Composite::compose() const {
  Parts objects;
  for (const Composite& part : parts) objects.push_back(part.object);
  return compose_object(object, objects);
}

void compose_parts_of(const std::vector<const Composite*>& files) {
  std::vector<const Composite*> below;
  for (const Composite* file : files) {
    for (const Composite& part : file->parts) {
      if (!part.parts.empty()) below.push_back(&part);
    }
  }
  if (below.empty()) return;
  compose_parts_of(below);
  parallel_for(kParallelRequests, std::ssize(below), [&](int64_t i, int) { below[i]->compose(); });
}

void delete_objects(const Parts& objects) {
  parallel_for(kParallelRequests, std::ssize(objects),
               [&](int64_t i, int) { delete_object(objects[i].url); });
}

void upload_file(const Path& file, const std::string& url, const Path& staging) {
  if (size_of_file(file) <= kPartBytes) {
    upload_text(url, read_file(file));
  } else {
    require_ordinary_bucket(url);
    const Path own = staging / unique_name();
    const Composite whole = Composite::of(url, upload_in_parts(file, own / "part-"), own);
    compose_parts_of({&whole});
    whole.compose();
    delete_objects(list_objects(own, true).objects);
  }
  bucket_store().forget(url);
}

}  // namespace tensorferry
