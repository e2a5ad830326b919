#pragma once

#include <map>

#include "storage/file.h"

namespace tensorferry {

// The versions of the files that some paths stand for. Hosts that mount them elsewhere get the
// same.
class SourceState {
 public:
  explicit SourceState(const std::vector<Path>& sources);

  // Stays through a chmod or a new link, but also through an edit that puts the file's time back.
  const std::string& apparent() const { return apparent_; }
  // Stays through none of them.
  const std::string& exact() const { return exact_; }

  // From which a later state can tell what has changed.
  std::string record() const;
  // The files whose apparent or exact versions differ from those in any of the records.
  Strings changed_since(const Strings& records) const { return differences(records, 0); }
  Strings touched_since(const Strings& records) const { return differences(records, 1); }

 private:
  Strings differences(const Strings& records, size_t column) const;

  std::string apparent_;
  std::string exact_;
  std::map<std::string, Strings> versions_;  // Both, by path.
};

// As release 0.1.0 put them into a fingerprint: exact, and of every file in a tree.
std::string first_release_versions(const std::vector<Path>& sources);

}  // namespace tensorferry
