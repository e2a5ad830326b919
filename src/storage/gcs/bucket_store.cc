// A bucket seen as folders. Each answer costs a round trip, so one listing serves many questions.

#include <algorithm>
#include <map>
#include <mutex>
#include <set>

#include "base/error.h"
#include "base/units.h"
#include "storage/gcs/bucket.h"
#include "storage/remote.h"

namespace tensorferry {
namespace {

// Metadata of this size is read several times, and fetched once.
constexpr int64_t kKeptBytes = 16 * kKiB;

class BucketFile : public RemoteFile {
 public:
  explicit BucketFile(BucketObject object) : object_(std::move(object)) {}

  int64_t size() const override { return object_.size; }
  std::string version() const override { return object_.generation; }

  void read(int64_t offset, void* data, int64_t bytes) const override {
    if (bytes != size() || bytes > kKeptBytes) return fetch({offset, bytes, data});
    const std::lock_guard lock(mutex_);
    if (content_.empty()) {
      fetch({0, bytes, data});
      content_.assign(static_cast<const char*>(data), bytes);
    }
    content_.copy(static_cast<char*>(data), bytes);
  }

 private:
  void fetch(const ByteRange& range) const {
    if (read_object(object_, range)) return;
    throw EnvironmentError(fmt::format(
        "{} was changed or deleted while it was read: generation {} is gone. Run it again once "
        "nothing writes there.",
        object_.url, object_.generation));
  }

  BucketObject object_;
  mutable std::mutex mutex_;
  mutable std::string content_;
};

struct Folder {
  bool exists = false;
  std::map<std::string, std::shared_ptr<const RemoteFile>> files;
  std::set<std::string> folders;
};

bool is_bucket(const std::string& url) { return url.find('/', kBucketScheme.size()) == url.npos; }
std::string parent_of(const std::string& url) { return url.substr(0, url.rfind('/')); }
std::string name_in_parent(const std::string& url) { return url.substr(url.rfind('/') + 1); }

class BucketStore : public RemoteStore {
 public:
  std::shared_ptr<const RemoteFile> find(const std::string& url) override {
    if (is_bucket(url)) return nullptr;
    const std::lock_guard lock(mutex_);
    // Above the path that the user gave, a folder may be huge or forbidden, so it is not listed.
    if (!is_listed_or_inside(parent_of(url))) return find_alone(url);
    const Folder& parent = folder(parent_of(url));
    const auto found = parent.files.find(name_in_parent(url));
    return found == parent.files.end() ? nullptr : found->second;
  }

  std::optional<Strings> list(const std::string& url) override {
    const std::lock_guard lock(mutex_);
    const Folder& found = folder(url);
    if (!found.exists) return std::nullopt;
    std::set<std::string> names = found.folders;
    for (const auto& [name, file] : found.files) names.insert(name);
    return Strings(names.begin(), names.end());
  }

  bool is_folder(const std::string& url) override {
    const std::lock_guard lock(mutex_);
    const auto parent = folders_.find(parent_of(url));
    if (parent != folders_.end()) return parent->second.folders.contains(name_in_parent(url));
    return folder(url).exists;
  }

  void list_below(const std::string& url) override {
    const std::lock_guard lock(mutex_);
    const auto is_known = [&](const std::string& name) {
      return folders_.contains(url + "/" + name);
    };
    const Folder& known = folder(url);
    if (!std::all_of(known.folders.begin(), known.folders.end(), is_known))
      add(url, list_objects(url, true));
  }

  void forget(const std::string& url) override {
    const std::lock_guard lock(mutex_);
    const auto is_related = [&](const auto& entry) {
      const std::string other = entry.first + "/";
      return other.starts_with(url + "/") || url.starts_with(other);
    };
    std::erase_if(folders_, is_related);
    loose_files_.clear();
  }

 private:
  bool is_listed_or_inside(const std::string& url) const {
    return folders_.contains(url) || (!is_bucket(url) && is_listed_or_inside(parent_of(url)));
  }

  std::shared_ptr<const RemoteFile> find_alone(const std::string& url) {
    if (!loose_files_.contains(url)) {
      const std::optional<BucketObject> object = find_object(url);
      loose_files_[url] = object ? std::make_shared<BucketFile>(*object) : nullptr;
    }
    return loose_files_[url];
  }

  bool is_known_absent(const std::string& url) const {
    if (is_bucket(url)) return false;
    const auto parent = folders_.find(parent_of(url));
    return parent == folders_.end() ? is_known_absent(parent_of(url))
                                    : !parent->second.folders.contains(name_in_parent(url));
  }

  const Folder& folder(const std::string& url) {
    if (!folders_.contains(url) && !is_known_absent(url)) add(url, list_objects(url, false));
    return folders_[url];
  }

  void add(const std::string& root, const BucketListing& listing) {
    folders_[root].exists = is_bucket(root) || !listing.objects.empty() || !listing.folders.empty();
    for (const std::string& url : listing.folders) {
      const std::string name = name_in_parent(parent_of(url));
      if (!name.empty()) folders_[root].folders.insert(name);
    }
    for (const BucketObject& object : listing.objects) {
      if (!object.url.starts_with(root + "/")) continue;
      // A name that ends in a slash stands for its folder.
      if (const std::string name = name_in_parent(object.url); !name.empty())
        folders_[parent_of(object.url)].files.emplace(name, std::make_shared<BucketFile>(object));
      for (std::string at = parent_of(object.url); at != root; at = parent_of(at)) {
        folders_[at].exists = true;
        if (!at.ends_with('/')) folders_[parent_of(at)].folders.insert(name_in_parent(at));
      }
    }
  }

  std::mutex mutex_;
  std::map<std::string, Folder> folders_;
  std::map<std::string, std::shared_ptr<const RemoteFile>> loose_files_;
};

}  // namespace

RemoteStore& bucket_store() {
  static BucketStore store;
  return store;
}

}  // namespace tensorferry
