#pragma once

#include <mutex>
#include <string>

#include "storage/file.h"

// Where the Hub and its cache are, and who asks, found as Hugging Face's own library finds them.
namespace tensorferry {

std::string hub_endpoint();
Path hub_cache_of(const std::string& repository);

// The token that this thread's requests would carry now. Safe on any thread once it is made.
class HubToken {
 public:
  HubToken();

  // Empty if there is none.
  std::string text() const;
  // After a refusal of `used`. False if there is no other to try.
  bool renew(const std::string& used);

 private:
  mutable std::mutex mutex_;
  std::string text_;
  bool is_renewable_ = false;
};

}  // namespace tensorferry
