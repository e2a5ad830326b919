#pragma once

#include <map>
#include <set>
#include <string>

#include "storage/file.h"

namespace tensorferry {

inline constexpr const char* kArrayMetadataFolder = "array_metadatas";
inline constexpr int kSequenceKey = 1;
inline constexpr int kDictKey = 2;

// What a restore needs of a tree besides its arrays. Nodes are named as tensors are.
struct TreeStructure {
  std::set<std::string> sequences;                  // The other nodes are dicts.
  std::map<std::string, std::string> empty_leaves;  // Their types, such as "None".
  std::map<std::string, std::string> random_keys;   // The arrays that are keys, and their impl.
};

// Whether a leaf of this value_type has no value.
bool is_empty_leaf(const std::string& type);

TreeStructure read_tree_structure(const Path& tree);

}  // namespace tensorferry
