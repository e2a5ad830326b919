#pragma once

#include <atomic>
#include <mutex>
#include <thread>

#include "storage/file.h"

namespace tensorferry {

// A lock that holds between hosts whose own locks do not. It is an empty file, whose name tells its
// holder and changes with each renewal: a mount remembers what it saw of a file, but lists a
// folder anew.
class FolderLease {
 public:
  static constexpr std::string_view kPrefix = "lease-";

  explicit FolderLease(Path folder) : folder_(std::move(folder)) {}
  FolderLease(const FolderLease&) = delete;
  FolderLease& operator=(const FolderLease&) = delete;
  ~FolderLease();

  // False if another process holds it. Finding that out may take a lease's length.
  bool acquire();
  // False if this process stalled for so long that another took over.
  bool is_held();

 private:
  std::string name() const;
  Strings others() const;
  bool outlast(const Strings& claims) const;
  void renew();

  Path folder_;
  std::string holder_;
  std::mutex mutex_;
  int64_t renewals_ = 0;
  bool is_claimed_ = false;
  std::atomic<bool> is_ending_ = false;
  std::thread renewer_;
};

}  // namespace tensorferry
