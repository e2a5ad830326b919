#include "storage/cloud/bucket_files.h"

#include <fmt/core.h>

#include <algorithm>
#include <random>

#include "base/shape.h"
#include "base/threads.h"
#include "base/units.h"

namespace tensorferry {
namespace {

constexpr int64_t kPartBytes = 4 * kMiB;
constexpr int kUploaders = 4;

}  // namespace

Parts upload_in_parts(const Path& file, const std::string& prefix) {
  const File source = File::open(file);
  const int64_t size = source.size();
  Parts parts(std::max<int64_t>(ceil_div(size, kPartBytes), 1));
  parallel_for(kUploaders, std::ssize(parts), [&](int64_t i, int) {
    std::string bytes(std::min(kPartBytes, size - i * kPartBytes), '\0');
    source.read(i * kPartBytes, bytes.data(), std::ssize(bytes));
    parts[i] = upload_text(prefix + std::to_string(i), bytes);
  });
  return parts;
}

Parts shorten(const std::vector<Parts*>& files, const std::string& prefix) {
  Parts made;
  while (true) {
    std::vector<std::pair<Parts*, Parts>> groups;
    for (Parts* parts : files) {
      if (parts->size() <= kMostComposedObjects) continue;
      for (size_t i = 0; i < parts->size(); ++i) {
        if (i % kMostComposedObjects == 0) groups.emplace_back(parts, Parts());
        groups.back().second.push_back((*parts)[i]);
      }
      parts->clear();
    }
    if (groups.empty()) return made;
    const size_t first = made.size();
    made.resize(first + groups.size());
    parallel_for(kParallelRequests, std::ssize(groups), [&](int64_t i, int) {
      made[first + i] = compose_object(prefix + std::to_string(first + i), groups[i].second);
    });
    for (size_t i = 0; i < groups.size(); ++i) groups[i].first->push_back(made[first + i]);
  }
}

void delete_objects(const Parts& objects) {
  parallel_for(kParallelRequests, std::ssize(objects),
               [&](int64_t i, int) { delete_object(objects[i].url); });
}

void upload_file(const Path& file, const std::string& url, const Path& staging) {
  if (size_of_file(file) <= kPartBytes) {
    upload_text(url, read_file(file));
  } else {
    const std::string prefix = staging / unique_name();
    const Parts uploaded = upload_in_parts(file, prefix + "-part-");
    Parts parts = uploaded;
    const Parts joined = shorten({&parts}, prefix + "-joined-");
    compose_object(url, parts);
    delete_objects(joined);
    delete_objects(uploaded);
  }
  bucket_store().forget(url);
}

std::string unique_name() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

}  // namespace tensorferry
