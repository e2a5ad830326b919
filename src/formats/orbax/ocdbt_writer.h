#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "storage/file.h"

namespace tensorferry {

// Writes the index of an OCDBT database whose large values are already in data files.
class OcdbtWriter {
 public:
  struct Range {
    size_t file = 0;
    int64_t offset = 0;
    int64_t length = 0;
  };

  // `data_files` are relative to `folder`, and ranges number them from 0.
  OcdbtWriter(Path folder, Strings data_files, size_t keys_per_leaf = 50'000);

  // Keys must come in rising byte order.
  void add(std::string key, const Range& value);
  void add_inline(std::string key, std::string value);
  void finish();

 private:
  struct Entry {
    std::string key;
    Range range;
    bool is_inline = false;
    std::string value;
  };
  struct Node {
    std::string first_key;
    Range range;
    uint64_t keys = 0;
    uint64_t node_bytes = 0;
    uint64_t value_bytes = 0;
  };

  void push(Entry entry);
  std::string start_node(int height, const Strings& keys) const;
  Range store(const std::string& body);
  void write_leaf();
  Node write_interior();
  void put_files(std::string& out) const;
  static void put_nodes(std::string& out, const std::vector<Node>& nodes);

  Path folder_;
  Strings files_;  // The last one holds the nodes.
  size_t keys_per_leaf_;
  File node_file_;
  int64_t node_file_end_ = 0;
  std::vector<Entry> pending_;
  std::vector<Node> leaves_;
};

}  // namespace tensorferry
