#pragma once

#include <gtest/gtest.h>

#include <cstdlib>

#include "storage/file.h"

namespace tensorferry {

class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::string name = testing::TempDir() + "tensorferry-XXXXXX";
    path_ = mkdtemp(name.data());
  }
  ~TemporaryFolder() { std::filesystem::remove_all(path_); }
  const Path& path() const { return path_; }

 private:
  Path path_;
};

}  // namespace tensorferry
