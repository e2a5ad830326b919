#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "base/text.h"

namespace tensorferry {

// Requests to keep in flight where each is small, and so is mostly a wait.
constexpr int kParallelRequests = 64;

// One version of a file in a bucket or on the Hub. Safe on any thread.
class RemoteFile {
 public:
  virtual ~RemoteFile() = default;
  virtual int64_t size() const = 0;
  // Changes whenever the content does.
  virtual std::string version() const = 0;
  virtual void read(int64_t offset, void* data, int64_t bytes) const = 0;
};

// The files under one kind of URL. Answers are remembered until `forget`.
class RemoteStore {
 public:
  virtual ~RemoteStore() = default;
  // Null if there is no such file.
  virtual std::shared_ptr<const RemoteFile> find(const std::string& url) = 0;
  // Sorted names, or nothing if there is no such folder.
  virtual std::optional<Strings> list(const std::string& url) = 0;
  virtual bool is_folder(const std::string& url) { return list(url).has_value(); }
  // Learns of everything below a folder at once.
  virtual void list_below(const std::string& /*url*/) {}
  // What is known of the URL and of all below it.
  virtual void forget(const std::string& url) = 0;
};

RemoteStore& bucket_store();
RemoteStore& hub_store();
// Null for a local path.
RemoteStore* store_of(const std::string& path);

}  // namespace tensorferry
